//! Any bytes give the same entries however they are cut, and no panic.
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "the parser is private, so this takes its source, of which it needs a part"
)]

#[path = "../../stream-runtime/src/entry/mod.rs"]
mod entry;
#[path = "../../stream-runtime/src/store/read/parse.rs"]
mod parse;

use bytes::BytesMut;

use crate::parse::{Parser, Progress};

/// Parses a reply that arrives in pieces of this size, and describes the result.
fn parse_in_pieces(reply: &[u8], size: usize) -> String {
    let (mut parser, mut buffer, mut entries) = (Parser::default(), BytesMut::new(), Vec::new());
    let end = reply.chunks(size).find_map(|piece| {
        buffer.extend_from_slice(piece);
        Some(parser.parse(&mut buffer, false, &mut entries)).filter(|it| !matches!(it, Progress::Needs(_)))
    });
    let entries: Vec<_> = entries.iter().map(|entry| (entry.id(), Vec::from_iter(entry.all_fields()))).collect();
    format!("{end:?} {entries:?}")
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8])| {
    let (depth, piece, rest) = input;
    // A valid start of any depth lets random bytes reach every state.
    let start: &[u8] = b"*1\r\n*2\r\n$1\r\ns\r\n*2\r\n*2\r\n$3\r\n1-0\r\n*2\r\n$1\r\na\r\n";
    let reply = [&start[..start.len().min(depth.into())], rest].concat();
    assert_eq!(parse_in_pieces(&reply, usize::from(piece) + 1), parse_in_pieces(&reply, usize::MAX));
});
