//! The fields that `redact` names show nowhere but under `--reveal`.

use stream_runtime_suite::web::get;

use crate::dashboard::{OF, serve};
use crate::prelude::*;
use crate::streamctl::{at, command, said};

#[derive(serde::Deserialize)]
struct Signup {
    email: String,
    age: u8,
}

#[stream_handler(stream = "orders", group = "workers", redact = ["email"], codec = Json::field("payload"), retry = Fixed::new(HOUR))]
async fn greet(Signup { email, age }: Signup) -> Result<(), HandlerError> {
    let refusal = Err::<(), _>(format!("{email} bounces"));
    if age == 1 {
        refusal?
    } else {
        refusal.permanent()?
    }
    Ok(())
}

#[test]
fn no_page_table_export_or_decoding_error_has_the_value_and_an_export_without_it_cannot_be_published() {
    let rig = Rig::start();
    rig.run("XGROUP CREATE orders other 0 MKSTREAM");
    let _worker = Running::start(rig.bare().register(greet)).ready();
    let payload = |age: &str| format!(r#"{{"email":"ann@example.com","age":{age}}}"#);
    let ids = ["1", "2", "-3", "4,"].map(|age| rig.add(&format!("payload {}", payload(age))));
    block_on(rig.publisher().schedule("orders", "k", HOUR, Message::new().field("payload", payload("5")))).unwrap();
    until("one waits and three are dead", || rig.status().waiting == 1 && rig.dead().len() == 3);
    let undecodable = rig.dead().into_iter().filter(|letter| letter["_dead.reason"] == "undecodable");
    assert_eq!(undecodable.filter(|letter| !letter["_dead.error"].contains("ann@")).count(), 2);

    let (url, waiting) = (rig.server.url(), &ids[0]);
    for arguments in [
        "tail orders",
        "tail {orders}:workers:dead",
        "find orders --field email=ann@example.com",
        "find orders --text ann@ --json",
        "dead list orders workers",
        "dead list orders workers --by-error",
        "dead show orders workers --all",
        "dead export orders workers --all",
        "pending orders workers",
        &format!("pending orders workers --id {waiting} --json"),
        "scheduled show orders k",
    ] {
        let (hidden, revealed) = (at(&url, arguments), at(&url, &format!("{arguments} --reveal")));
        assert!(
            hidden.contains("[redacted]") && !hidden.contains("ann@") && revealed.contains("ann@"),
            "{arguments}: {hidden}"
        );
    }
    let (_site, pages) = serve(rig.admin().reveal(), same);
    let letter = format!("{OF}&letter=0_{}", rig.entries("{orders}:workers:dead")[0].0);
    for page in [
        "stream?stream=orders".to_owned(),
        "find?stream=orders&text=age".to_owned(),
        "scheduled?stream=orders&key=k".to_owned(),
        format!("entry?stream=orders&id={waiting}"),
        format!("value?stream=orders&id={waiting}&value=0"),
        format!("group?{OF}"),
        format!("pending-entry?{OF}&id={waiting}"),
        format!("dead?{OF}"),
        format!("letter?{letter}"),
        format!("confirm?{letter}&action=replay&set=x%3D1"),
        format!("export?{OF}&action=export-all"),
    ] {
        let text = get(&format!("{pages}/{page}"));
        assert!(text.contains("[redacted]") && !text.contains("ann@"), "{page}: {text}");
    }

    let export = at(&url, "dead export orders workers --all");
    assert_has(said(&mut command(&url, "publish orders --file -"), &export), &["--reveal", "nothing was published"]);
    assert_has(at(&url, &format!("dead replay orders workers {} --set age=1", ids[2])), &["replayed: 1"]);
    until("it has run with the real value", || rig.status().waiting == 2 && rig.journal.lines("Failed").len() >= 3);
    assert!(!rig.journal.has("[redacted] bounces"));
}
