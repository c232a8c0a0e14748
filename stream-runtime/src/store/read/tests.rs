use bytes::BytesMut;
use fastrand::Rng;

use super::parse::{Parser, Progress};
use crate::entry::{EntryId, packed};
use crate::store::reply::Reply;

type Parsed = Vec<(EntryId, Vec<(Vec<u8>, Vec<u8>)>)>;

fn random_reply(rng: &mut Rng) -> Vec<u8> {
    let names = &["orders", "*2\r\n"][rng.usize(..2)..][..rng.usize(..2)];
    let mut reply = if names.is_empty() { "*-1\r\n".into() } else { format!("*{}\r\n", names.len()).into_bytes() };
    for name in names {
        reply.extend(b"*2\r\n");
        packed::push(&mut reply, name.as_bytes());
        let entries = rng.usize(..4);
        reply.extend(format!("*{entries}\r\n").bytes());
        for _ in 0..entries {
            reply.extend(b"*2\r\n");
            packed::push(&mut reply, EntryId::new(rng.u64(..), rng.u64(..3)).to_string().as_bytes());
            let items = 2 * rng.usize(1..4);
            reply.extend(format!("*{items}\r\n").bytes());
            for _ in 0..items {
                let item: Vec<u8> = (0..rng.usize(..14)).map(|_| b"\r\n$*-1a\xff"[rng.usize(..8)]).collect();
                packed::push(&mut reply, &item);
            }
        }
    }
    reply
}

fn by_the_redis_crate(reply: &[u8]) -> Parsed {
    let mut parsed = Vec::new();
    for [_, entries] in Reply(redis::parse_redis_value(reply).unwrap()).items().map(Reply::parts) {
        for [id, fields] in entries.items().map(Reply::parts) {
            let items: Vec<_> = fields.items().map(|item| item.bytes().unwrap().to_vec()).collect();
            parsed.push((id.read().unwrap(), items.chunks(2).map(|it| (it[0].clone(), it[1].clone())).collect()));
        }
    }
    parsed
}

fn by_us<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Progress, Parsed) {
    let (mut parser, mut buffer, mut out) = (Parser::default(), BytesMut::new(), Vec::new());
    let mut progress = Progress::Needs(0);
    for piece in pieces {
        assert!(matches!(progress, Progress::Needs(_)), "{progress:?} before the end");
        buffer.extend_from_slice(piece);
        progress = parser.parse(&mut buffer, false, &mut out);
    }
    let owned = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
    (progress, out.iter().map(|entry| (entry.id(), entry.stored_fields().map(owned).collect())).collect())
}

#[test]
fn a_reply_cut_at_any_byte_reads_as_the_redis_crate_reads_it() {
    for seed in 0..100 {
        let reply = random_reply(&mut Rng::with_seed(seed));
        let expected = (Progress::Done, by_the_redis_crate(&reply));
        assert_eq!(by_us(reply.chunks(1)), expected, "seed {seed}");
        for cut in 0..reply.len() {
            assert_eq!(by_us([&reply[..cut], &reply[cut..]]), expected, "seed {seed}, cut {cut}");
        }
    }
}

#[test]
fn a_bad_length_is_an_error() {
    for field in
        ["$-1\r\n", "$\r\n", "$99999999999999999999999\r\n", "$9999999999999\r\n", "$1\r\nab\r\n", "$1\rx", ":1\r\n"]
    {
        let reply = format!("*1\r\n*2\r\n$6\r\norders\r\n*1\r\n*2\r\n$3\r\n1-0\r\n*2\r\n{field}");
        assert_eq!(by_us([reply.as_bytes()]), (Progress::Malformed, vec![]), "{field:?}");
    }
}

#[test]
fn the_answer_to_asking_is_passed_over() {
    assert_eq!(by_us([&b"+OK\r\n*-1\r\n"[..]]).0, Progress::Done);
    assert_eq!(by_us([&b"+OK\r\n-ERR no\r\n"[..]]).0, Progress::Refused(8));
}

#[test]
fn the_count_of_trimmed_entries_comes_before_each_read_and_its_refusal_fails_nothing() {
    let (mut parser, mut buffer) = (Parser::default(), BytesMut::from(":7\r\n*-1\r\n-NOSCRIPT\r\n+OK\r\n*-1\r\n"));
    let progress = [(); 4].map(|()| parser.parse(&mut buffer, true, &mut Vec::new()));
    assert_eq!(progress, [Progress::Counted(Some(7)), Progress::Done, Progress::Counted(None), Progress::Done]);
}
