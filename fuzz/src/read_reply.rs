//! Any bytes give the same entries however they are cut, and no panic.
#![no_main]

use stream_runtime::__private::parse_in_pieces;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8])| {
    let (depth, piece, rest) = input;
    // A valid start of any depth lets random bytes reach every state.
    let start: &[u8] = b"*2\r\n*2\r\n$1\r\ns\r\n*2\r\n*2\r\n$3\r\n1-0\r\n*2\r\n$1\r\na\r\n";
    let reply = [&start[..start.len().min(depth.into())], rest].concat();
    assert_eq!(parse_in_pieces(&reply, usize::from(piece) + 1), parse_in_pieces(&reply, usize::MAX));
});
