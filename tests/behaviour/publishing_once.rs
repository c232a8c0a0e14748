//! `Publisher::dedupe`.

use stream_runtime_suite::topology::Cluster;

use crate::outputs::texts;
use crate::prelude::*;

fn event(n: u64, id: &str) -> Message {
    Message::new().field("n", n.to_string()).event_id(id)
}

#[test]
fn an_event_id_is_added_to_each_stream_once_within_the_window() {
    let cluster = Cluster::start(3, "");
    let (raw, connected) = (&cluster.nodes[0].raw, block_on(Publisher::connect(cluster.url())).unwrap());
    for publisher in [connected, Publisher::recording().0].map(|publisher| publisher.dedupe(3600 * SECOND)) {
        let events = [event(0, "{a}:"), event(1, "b"), event(2, "{a}:"), event(3, ""), event(4, "")];
        let ids = block_on(publisher.send_all("orders", events)).unwrap();
        assert!(ids[0] == ids[2] && ids[3] < ids[4]);
        assert_eq!(block_on(publisher.send("orders", event(5, "b"))).unwrap(), ids[1]);
        block_on(publisher.send("other", event(6, "b"))).unwrap();
        let partitioned = publisher.partitioned("spread", 4);
        let [first, again] = [7, 8].map(|n| block_on(partitioned.send("key", event(n, "b"))).unwrap());
        assert_eq!(first, again);
    }
    assert_eq!(
        (texts(raw, "orders"), texts(raw, "other")),
        (["0", "1", "3", "4"].map(Into::into).into(), vec!["6".into()])
    );

    let brief = block_on(Publisher::connect(cluster.url())).unwrap().dedupe(ms(50));
    let first = block_on(brief.send("brief", event(0, "a"))).unwrap();
    until("the window has passed", || block_on(brief.send("brief", event(1, "a"))).unwrap() > first);
}

#[test]
fn it_sends_again_by_itself_when_a_reply_is_lost() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    let publisher = block_on(Publisher::connect(proxy.url())).unwrap().dedupe(3600 * SECOND);
    proxy.set_speed(ms(300), None);
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| block_on(publisher.publish_all("orders", (0..1500).map(Task::numbered))));
        for added in [0, 600] {
            until("a page has arrived", || rig.count("XLEN orders") > added);
            proxy.cut();
        }
        let ids = sending.join().unwrap().unwrap();
        assert!(ids.iter().map(EntryId::to_string).eq(rig.entries("orders").into_iter().map(|(id, _)| id)));
    });
    assert_eq!(texts(&rig, "orders"), Vec::from_iter((0..1500).map(|n| n.to_string())));
}

#[test]
fn what_cannot_be_recorded_or_pass_a_script_is_not_added() {
    let rig = Rig::start();
    let (publisher, wide) = (rig.publisher().dedupe(SECOND), (0..3000).fold(Message::new(), |it, _| it.field("f", "")));
    assert_has(block_on(publisher.send("orders", wide)).unwrap_err(), &["3,000 fields"]);
    rig.run("ACL SETUSER default -hset");
    let error = block_on(publisher.send("orders", event(0, "a"))).unwrap_err();
    assert!(!error.may_have_been_published() && rig.count("XLEN orders") == 0, "{error}");
}
