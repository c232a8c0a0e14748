//! Steps that run and sleep.

use futures_util::future::try_join_all;

use crate::prelude::*;
use crate::streamctl::at;

fn replay(rig: &Rig) {
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 1);
}

fn until_dead(rig: &Rig) -> [String; 2] {
    until("it is dead", || rig.dead().len() == 1 && rig.is_settled());
    ["_dead.reason", "_dead.error"].map(|name| rig.dead()[0][name].clone())
}

#[test]
fn a_finished_step_never_runs_again_and_each_has_its_own_retries() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        it.step("a", 0).await?;
        it.step("b", 5).await?;
        it.step("c", 5).await
    });
    rig.expect_said(&[&["a"][..], &["b"; 6], &["c"; 6]].concat());
    assert!(rig.dead().is_empty());
    rig.expect_nothing_left();
}

#[test]
fn steps_side_by_side_keep_their_own_results_whichever_ends_first() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        let square = async |n: u64| {
            let work = async |_| {
                tokio::time::sleep(ms(50 - n)).await;
                if it.say(n) <= (n % 3) as usize { Err("declined") } else { Ok(n * n) }
            };
            it.steps.run(&format!("square {n}"), work).await
        };
        let squares = try_join_all((0..50).map(square)).await?;
        it.say(format_args!("right: {}", squares.into_iter().eq((0..50).map(|n| n * n))));
        Ok(())
    });
    rig.until_line("right: true");
    assert_eq!(rig.journal.said().len(), 1 + (0..50).map(|n| 1 + n % 3).sum::<usize>());
}

#[test]
fn a_step_that_is_cut_short_runs_again_with_its_key_and_has_its_outputs_once() {
    let rig = Rig::start();
    let body = |it: Flow| async move {
        for name in ["first", "second"] {
            let work = async |step: Step| {
                it.say(step.idempotency_key());
                step.publish("next", &Task::numbered(name.len() as u64))?;
                if name == "second" {
                    it.pass_gate().await;
                }
                Ok::<_, Error>(())
            };
            it.steps.run(name, work).await?;
        }
        Ok(())
    };
    let proxy = Proxy::to(rig.server.port());
    let cut_off = Running::start(Setup::new(proxy.url(), "a").flow(&rig.journal, body).shutdown_grace(ms(1))).ready();
    rig.add(&format!("n 0 gate {}", rig.gate("go")));
    until("the second step runs", || rig.journal.said().len() == 2);
    proxy.set_down(true);
    drop(cut_off);
    let _successor = rig.flow(body);
    until("it runs again", || rig.journal.said().len() == 3);
    rig.open("go");
    until("it is settled", || rig.is_settled());
    let keys = rig.journal.said();
    assert!(keys[0] != keys[1] && keys[1..] == [&*keys[1]; 2], "{keys:?}");
    assert_eq!(Vec::from_iter(rig.entries("next").into_iter().map(|(_, fields)| fields[0].1.clone())), ["5", "6"]);
}

#[test]
fn a_record_whose_reply_is_lost_has_its_outputs_once() {
    let rig = Rig::start();
    let proxy = std::sync::Arc::new(Proxy::to(rig.server.port()));
    let _worker = Running::start(Setup::new(proxy.url(), "a").flow(&rig.journal, move |it| {
        let proxy = proxy.clone();
        async move {
            it.step("warm up", 0).await?;
            let work = async |step: Step| {
                it.say("mail");
                proxy.lose_reply_to_next_script(|| {});
                step.publish("next", &it.task)
            };
            it.steps.run("mail", work).await
        }
    }));
    rig.add("n 0");
    rig.expect_said(&["warm up", "mail"]);
    assert_eq!(rig.count("XLEN next"), 1);
}

#[test]
fn a_deploy_may_add_and_remove_steps_and_a_renamed_one_is_new() {
    let rig = Rig::start();
    let id = rig.add("n 0");
    let old = rig.flow(|it| async move {
        for name in ["removed", "old name", "kept"] {
            it.step(name, 0).await?;
        }
        it.steps.sleep("night", HOUR).await
    });
    rig.until_sleeping(1);
    assert_has(
        at(&rig.server.url(), &format!("pending orders workers --id {id}")),
        &["kept", "finished", "night", "sleeps"],
    );
    old.stop();
    let _new = rig.flow(|it| async move {
        for name in ["added", "kept", "new name"] {
            it.step(name, 0).await?;
        }
        Ok(())
    });
    block_on(rig.group().retry(id.parse().unwrap(), false)).unwrap();
    rig.expect_said(&["removed", "old name", "kept", "added", "new name"]);
    rig.expect_nothing_left();
}

#[test]
fn a_deploy_that_removes_the_steps_altogether_leaves_nothing() {
    let rig = Rig::start();
    rig.add("n 0");
    let old = rig.flow(|it| async move { it.steps.sleep("nap", 2 * SECOND).await });
    rig.until_sleeping(1);
    old.stop();
    let _new = rig.worker("b", same);
    rig.expect_once([0]);
    rig.expect_nothing_left();
}

#[test]
fn a_result_that_no_longer_decodes_names_its_step_and_loses_nothing() {
    let rig = Rig::start();
    rig.add("n 0");
    let right = |it: Flow| async move {
        let account = it.steps.run("create", async |_| Ok::<_, Error>(format!("secret-{}", it.say("create")))).await?;
        it.steps.sleep("nap", 2 * SECOND).await?;
        it.say(account);
        Ok(())
    };
    let old = rig.flow(right);
    rig.until_sleeping(1);
    old.stop();
    let wrong = rig.flow(|it| async move {
        if it.steps.run("create", async |_| Ok::<u64, Error>(7)).await.is_err() {
            it.step("undo", 0).await?;
        }
        Ok(())
    });
    let [_, error] = until_dead(&rig);
    assert!(error.contains("step \"create\"") && error.contains("u64") && !error.contains("secret"), "{error}");
    wrong.stop();
    let _mended = rig.flow(right);
    replay(&rig);
    rig.expect_said(&["create", "secret-1"]);
}

#[test]
fn a_replay_tries_the_failed_step_again_and_no_other() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        it.step("create", 0).await?;
        it.step("charge", 7).await
    });
    assert_eq!(until_dead(&rig), ["exhausted", "step \"charge\": declined"]);
    replay(&rig);
    rig.expect_said(&[&["create"][..], &["charge"; 8]].concat());
    rig.expect_nothing_left();
}

#[test]
fn a_replay_does_not_revive_what_was_undone_and_a_purge_removes_the_steps() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        it.step("create", 0).await?;
        let charge = async |_| if it.say("charge") == 1 { Err("no funds").permanent() } else { Ok(()) };
        if let Err(error) = it.steps.run("charge", charge).await {
            it.step("undo", 0).await?;
            return Err(error);
        }
        Ok(())
    });
    assert_eq!(until_dead(&rig), ["permanent", "step \"charge\": no funds"]);
    replay(&rig);
    assert_eq!(until_dead(&rig), ["permanent", "step \"charge\": no funds"]);
    assert_eq!(rig.journal.said(), ["create", "charge", "undo"]);
    block_on(rig.group().purge(&Filter::all(), drop)).unwrap();
    rig.expect_nothing_left();
}

#[test]
fn a_handler_cannot_swallow_a_wait_a_retry_or_a_panic() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        let started = it.steps.run("start", async |_| Ok::<_, Error>(now())).await?;
        _ = it.steps.sleep("nap", SECOND).await;
        _ = it.step("fails", 1).await;
        _ = it
            .steps
            .run("panics", async |_| {
                assert!(it.say("panics") > 1);
                Ok::<_, Error>(())
            })
            .await;
        it.say(now() - started >= SECOND);
        Ok(())
    });
    rig.expect_said(&["fails", "fails", "panics", "panics", "true"]);
}

#[test]
fn a_step_that_runs_beside_a_wait_finishes_first() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.flow(|it| async move {
        let slow = it.steps.run("slow", async |_| {
            it.say("slow");
            tokio::time::sleep(ms(300)).await;
            Ok::<_, Error>(())
        });
        tokio::try_join!(it.steps.sleep("nap", SECOND), slow)?;
        it.step("end", 0).await
    });
    rig.expect_said(&["slow", "end"]);
}

#[test]
fn one_name_twice_too_many_steps_and_too_large_a_result_are_permanent_errors() {
    let rig = Rig::start();
    rig.add_many(0..3, "");
    let _worker = rig.flow(|it| async move {
        let (count, size) = [(2, 1), (1001, 1), (1, 1 << 20)][it.task.n as usize];
        for step in 0..count {
            it.steps.run(&(step * it.task.n).to_string(), async |_| Ok::<_, Error>("x".repeat(size))).await?;
        }
        Ok(())
    });
    until("all are dead", || rig.dead().len() == 3);
    for letter in rig.dead() {
        let expected = ["two steps of one run", "1,000 steps", "1 MiB"][letter["n"].parse::<usize>().unwrap()];
        assert_has(format!("{letter:?}"), &[expected, "permanent"]);
    }
}

#[test]
fn one_entry_of_an_idempotency_key_is_at_work_at_a_time() {
    for (dedupe, expected) in [(None, &["begin", "end", "begin", "end"][..]), (Some(HOUR), &["begin", "end"])] {
        let rig = Rig::start();
        rig.add_many([7, 7], "");
        let _worker = Running::start(Setup { dedupe, ..rig.setup("a") }.flow(&rig.journal, |it| async move {
            it.step("begin", 0).await?;
            it.steps.sleep("nap", ms(300)).await?;
            it.step("end", 0).await
        }));
        rig.expect_said(expected);
    }
}

#[test]
fn a_sleeping_entry_keeps_its_place_in_order_and_gives_its_slot_back() {
    let in_order: fn(Setup) -> Setup = |it| Setup { ordered: true, ..it };
    let with_one_slot = |it| Setup { fair: true, key_concurrency: Some(1), ..it };
    let cases = [
        (in_order, ["begin 0", "end 0", "begin 1", "end 1"]),
        (with_one_slot, ["begin 0", "begin 1", "end 1", "end 0"]),
    ];
    for (change, expected) in cases {
        let rig = Rig::start();
        rig.add_many(0..2, "key a");
        let _worker = Running::start(change(rig.setup("a")).flow(&rig.journal, |it| async move {
            it.step(&format!("begin {}", it.task.n), 0).await?;
            it.steps.sleep("nap", [3 * SECOND, ms(10)][it.task.n as usize]).await?;
            it.step(&format!("end {}", it.task.n), 0).await
        }));
        rig.expect_said(&expected);
        rig.expect_nothing_left();
    }
}

#[test]
fn sleeping_entries_hold_no_retention_back_raise_no_finding_and_outlast_a_trim() {
    let rig = Rig::start();
    let _worker = Running::start(Setup { keep: Some(0), ..rig.setup("a") }.flow(&rig.journal, |it| async move {
        it.steps.sleep("night", HOUR).await?;
        it.step(&it.task.key, 0).await
    }));
    (1..=300).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n} key whole")));
    rig.until_sleeping(300);
    until("retention has passed them", || rig.count("XLEN orders") == 0);
    let status = rig.status();
    assert!(status.findings.is_empty() && status.oldest_pending.is_none(), "{status:?}");
    // Running it early does not cut its sleep short.
    block_on(rig.group().retry("7-0".parse().unwrap(), false)).unwrap();
    until("it sleeps again", || rig.journal.lines("Suspended").len() == 301);
    assert!(rig.journal.said().is_empty());
}

#[test]
fn skipped_waits_skip_sleeps() {
    let rig = Rig::start();
    rig.add("n 0");
    let body = |it: Flow| async move {
        it.steps.sleep("night", HOUR).await?;
        it.step("morning", 0).await
    };
    let _worker = Running::start(rig.setup("a").flow(&rig.journal, body).skip_waits());
    rig.expect_said(&["morning"]);
}

#[test]
fn a_recording_runs_a_handler_with_given_results_and_no_server() {
    async fn onboard(steps: Steps) -> Outcome {
        let account = steps.run("create", async |_| Ok::<u64, Error>(1)).await?;
        steps.sleep("night", HOUR).await?;
        let is_confirmed = steps.wait_for::<bool>("confirmed", HOUR).await?.is_some();
        let name = if is_confirmed { "welcome" } else { "remind" };
        steps.run(name, async |step| step.publish("mails", &Task::numbered(account))).await
    }
    let (steps, recording) = Steps::recording();
    recording.result("create", &7).signal("confirmed", &true);
    block_on(onboard(steps)).unwrap();
    assert_eq!(recording.steps(), ["create", "night", "confirmed", "welcome"]);
    assert_eq!(recording.sent().decode::<Task>("mails").unwrap()[0].n, 7);

    let (steps, recording) = Steps::recording();
    recording.failure("remind", "no address");
    assert_has(block_on(onboard(steps)).unwrap_err(), &["remind", "no address"]);
}
