//! An incremental parser for the one reply shape of `XREAD` and `XREADGROUP`.
//!
//! Entries come out as slices of the buffer. Nothing is allocated by a length that the peer claims.

use bytes::{Buf, BytesMut};

use crate::entry::{Entry, EntryId};

/// Above what a server can be configured to hold in one value.
const MAX_LENGTH: u64 = 1 << 40;
const MAX_LINE: usize = 4096;

/// How far the current reply has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    /// The reply has ended.
    Done,
    /// The buffer must grow to at least this many bytes.
    Needs(usize),
    /// So many entries were trimmed before this read, or `None` if the script that counts them was refused.
    Counted(Option<u64>),
    /// The reply is an error, whose text is at the start of the buffer and this long.
    Refused(usize),
    /// These bytes are no reply to a read.
    Malformed,
}

use Progress::{Malformed, Needs};

/// The state between two pieces of a reply.
#[derive(Default)]
pub(crate) struct Parser {
    within_reply: bool,
    has_stream: bool,
    entries_left: usize,
    /// Whether the script that counts trimmed entries has answered before the current reply.
    has_had_count: bool,
    /// Spares a large entry from being scanned again with each piece.
    partial: Option<Partial>,
}

#[derive(Clone, Copy)]
struct Partial {
    id: EntryId,
    fields_at: usize,
    scanned: usize,
    items_left: usize,
}

impl Parser {
    /// Takes whole entries off the buffer, until the reply ends. If reads are `counted`, a script answers before each.
    pub(crate) fn parse(&mut self, buffer: &mut BytesMut, counted: bool, out: &mut Vec<Entry>) -> Progress {
        loop {
            let step = if !self.within_reply {
                self.reply(buffer, counted)
            } else if self.entries_left > 0 {
                self.entry(buffer).map(|entry| out.push(entry))
            } else if self.has_stream {
                self.stream(buffer)
            } else {
                (self.within_reply, self.has_had_count) = (false, false);
                Err(Progress::Done)
            };
            if let Err(progress) = step {
                return progress;
            }
        }
    }

    fn reply(&mut self, buffer: &mut BytesMut, counted: bool) -> Result<(), Progress> {
        let Some(end) = buffer.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
            return Err(if buffer.len() < MAX_LINE { Needs(buffer.len() + 1) } else { Malformed });
        };
        if counted && !self.has_had_count && buffer[0] != b'+' {
            self.has_had_count = true;
            return Err(Progress::Counted(
                Scanner::new(&buffer.split_to(end + 1)).length(b':').ok().map(|count| count as u64),
            ));
        } else if buffer[0] == b'-' {
            buffer.advance(1);
            return Err(Progress::Refused(end));
        }
        let line = buffer.split_to(end + 1);
        self.has_stream = match &line[..] {
            // The answer to AUTH or ASKING.
            b"+OK\r\n" => return Ok(()),
            b"*-1\r\n" | b"*0\r\n" => false,
            b"*1\r\n" => true,
            _ => return Err(Malformed),
        };
        self.within_reply = true;
        Ok(())
    }

    fn stream(&mut self, buffer: &mut BytesMut) -> Result<(), Progress> {
        let mut scanner = Scanner::new(buffer);
        scanner.pair_head()?;
        self.entries_left = scanner.length(b'*')?;
        self.has_stream = false;
        buffer.advance(scanner.at);
        Ok(())
    }

    #[inline]
    fn entry(&mut self, buffer: &mut BytesMut) -> Result<Entry, Progress> {
        let mut scanner = Scanner::new(buffer);
        let mut entry = match self.partial.take() {
            Some(partial) => partial,
            None => {
                let id = EntryId::from_bytes(scanner.pair_head()?).ok_or(Malformed)?;
                let items_left = Some(scanner.length(b'*')?).filter(|items| items % 2 == 0).ok_or(Malformed)?;
                Partial { id, fields_at: scanner.at, scanned: scanner.at, items_left }
            }
        };
        scanner.at = entry.scanned;
        while entry.items_left > 0 {
            scanner.bulk().inspect_err(|_| self.partial = Some(entry))?;
            (entry.scanned, entry.items_left) = (scanner.at, entry.items_left - 1);
        }
        self.entries_left -= 1;
        buffer.advance(entry.fields_at);
        Ok(Entry::from_packed(entry.id, buffer.split_to(entry.scanned - entry.fields_at).freeze()))
    }
}

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// What a subscriber gets: up to four strings. A number among them reads as empty.
    #[inline]
    pub(super) fn frame(&mut self) -> Result<[&'a [u8]; 4], Progress> {
        let mut items = [&[][..]; 4];
        for item in items.get_mut(..self.length(b'*')?).ok_or(Malformed)? {
            if self.bytes.get(self.at) == Some(&b':') { _ = self.length(b':')? } else { *item = self.bulk()? }
        }
        Ok(items)
    }
    #[inline]
    fn byte(&mut self) -> Result<u8, Progress> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied().ok_or(Needs(self.at))
    }

    /// `<kind><digits>\r\n`
    #[inline]
    fn length(&mut self, kind: u8) -> Result<usize, Progress> {
        if self.byte()? != kind {
            return Err(Malformed);
        }
        let mut length = 0u64;
        for digits in 0..14 {
            match self.byte()? {
                digit @ b'0'..=b'9' => length = length * 10 + u64::from(digit - b'0'),
                b'\r' if digits > 0 && length <= MAX_LENGTH && self.byte()? == b'\n' => {
                    return usize::try_from(length).map_err(|_| Malformed);
                }
                _ => break,
            }
        }
        Err(Malformed)
    }

    #[inline]
    fn bulk(&mut self) -> Result<&'a [u8], Progress> {
        let length = self.length(b'$')?;
        let end = self.at.saturating_add(length).saturating_add(2);
        let value = self.bytes.get(self.at..end).ok_or(Needs(end))?;
        self.at = end;
        value.strip_suffix(b"\r\n").ok_or(Malformed)
    }

    /// The name or id that opens an array of two.
    #[inline]
    fn pair_head(&mut self) -> Result<&'a [u8], Progress> {
        if self.length(b'*')? == 2 { self.bulk() } else { Err(Malformed) }
    }
}
