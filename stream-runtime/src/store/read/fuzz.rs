use bytes::BytesMut;

use super::parse::{Parser, Progress};

/// Parses a reply that arrives in pieces of this size, and describes the result.
pub fn parse_in_pieces(reply: &[u8], size: usize) -> String {
    let (mut parser, mut buffer, mut entries) = (Parser::default(), BytesMut::new(), Vec::new());
    let end = reply.chunks(size).find_map(|piece| {
        buffer.extend_from_slice(piece);
        Some(parser.parse(&mut buffer, &["s".to_owned()], &mut entries)).filter(|it| !matches!(it, Progress::Needs(_)))
    });
    let entries: Vec<_> = entries.iter().map(|(_, entry)| (entry.id(), Vec::from_iter(entry.all_fields()))).collect();
    format!("{end:?} {entries:?}")
}
