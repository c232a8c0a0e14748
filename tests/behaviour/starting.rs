use std::net::TcpListener;

use stream_runtime_suite::topology::dead_port;

use crate::prelude::*;

const URL: &str = "redis://never.connected.invalid";

fn refusal(builder: Builder) -> String {
    builder.state(Witness { worker: String::new(), journal: Journal::default() }).build().unwrap_err().to_string()
}

#[channel_handler(channel = "prices")]
async fn listen(_: Notice<u8>) {}

#[test]
fn build_names_each_mistake_and_its_fix() {
    async fn plain() {}
    let builder = || Runtime::builder(URL);
    assert_has(refusal(builder()), &["no handler", ".discover()"]);
    assert_has(refusal(builder().register(plain)), &["plain", "#[stream_handler"]);
    assert_has(refusal(builder().configure(work, same)), &["`work`", ".register("]);
    assert_has(refusal(builder().register(work).register_with(work, same)), &["`work`", "`orders`", "`workers`"]);
    assert_has(builder().register(work).build().unwrap_err(), &["`work`", "Witness", ".state("]);
    assert_has(refusal(builder().register_with(work, |it| it.concurrency(0))), &["`work`", "`concurrency`"]);
    assert_has(refusal(builder().register_with(work, |it| it.start("soon"))), &["\"latest\""]);
    assert_has(refusal(builder().register_with(work, |it| it.batch(2))), &["`Vec`"]);
    assert_has(refusal(builder().register_with(work, |it| it.dead_letter("orders"))), &["another name"]);
    assert_has(refusal(builder().register_with(work, |it| it.inbox_window(SECOND))), &["no inbox"]);
    assert_has(refusal(builder().register_with(work, |it| it.buffer(9))), &["`buffer`", "not for a group"]);
    assert_has(refusal(builder().register_with(work, |it| it.noack().dead_letter("d"))), &["not for `noack`"]);
    assert_has(refusal(builder().register_with(work, |it| it.cursor("c").concurrency(2))), &["not for a cursor"]);
    assert_has(refusal(builder().register_with(listen, |it| it.max_retries(9))), &["not for a channel handler"]);
    assert_has(refusal(builder().register(work).consumer_name("_waiting")), &["reserved"]);
    assert_has(refusal(Runtime::builder("localhost:6379").register(work)), &["redis://"]);
    let cluster = Runtime::builder("redis+cluster://never.connected.invalid");
    assert_has(refusal(cluster.register_with(work, |it| it.dead_letter("dead"))), &["slot", "{orders}"]);
}

#[test]
fn a_server_that_cannot_be_used_ends_the_run_with_its_address_and_the_cause() {
    let (mut gone, guarded) = (Rig::start(), Rig::start_with("--requirepass right"));
    gone.server.stop();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        (":hunter2@", gone.server.port(), "refused"),
        (":hunter2@", guarded.server.port(), "password was refused"),
        ("", guarded.server.port(), "NOAUTH"),
        (":hunter2@", silent.local_addr().unwrap().port(), "no answer"),
        ("", dead_port(), "TLS"),
    ];
    for (login, port, cause) in cases {
        let (setup, started) = (Setup::new(format!("redis://{login}127.0.0.1:{port}"), "a"), Instant::now());
        let error = block_on(setup.builder(&gone.journal).build().unwrap().run()).unwrap_err();
        assert!(started.elapsed() < 10 * SECOND && !format!("{error:?}").contains("hunter2"));
        assert_has(error, &[&format!("127.0.0.1:{port}"), cause]);
    }
}

#[test]
fn wait_for_server_outlasts_a_server_that_is_not_up_yet() {
    let mut rig = Rig::start();
    rig.server.stop();
    let worker = Running::start(rig.builder("a", same).wait_for_server());
    throughout(3 * SECOND, "it is starting", || worker.status().state == HandlerState::Starting);
    assert!(worker.handle.is_alive() && !worker.handle.is_ready());
    assert_has(worker.status().last_error.unwrap(), &["refused"]);
    rig.restart();
    rig.add("n 1");
    rig.expect_once([1]);
}
