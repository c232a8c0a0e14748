//! Simulated workers take turns at the scripts that add, stage and forward outputs, and at a cursor's.
//!
//! Any command that was ever made may be sent at any later time, any number of times, and a target may refuse for a
//! while. Each entry's outputs must arrive once, and in the order in which the entries were settled.

use fastrand::Rng;

use super::rig::{HOUR, NOW, Rig, entry_ref, id};
use super::staging::{outputs, run};
use crate::codec::Outputs;
use crate::entry::{Entry, EntryId};
use crate::store::cursor::{Checkpoint, CursorStore, GapToHaltAt};
use crate::store::group::{Position, StagedTarget};

const ENTRIES: u64 = 10;
const TARGETS: [&str; 2] = ["t", "u"];

#[derive(Clone, Debug)]
enum Command {
    /// A run of these entries, with a number of its own.
    Settle(Vec<u64>, usize),
    Take,
    Read(StagedTarget),
    Forward(StagedTarget, Vec<Entry>),
    Confirm(StagedTarget, Result<Option<EntryId>, String>),
}

struct Model<'a> {
    rig: &'a Rig,
    rng: Rng,
    cursor: Option<(CursorStore, Checkpoint)>,
    /// Every command that has been made.
    commands: Vec<Command>,
    /// What each target is to get, in order.
    expected: Vec<String>,
    is_refusing: [bool; 2],
}

fn texts_of(entries: &[u64], run: usize) -> impl Iterator<Item = String> {
    entries.iter().flat_map(move |n| ["a", "b"].map(|part| format!("{n}{part}-of-run-{run}")))
}

fn outputs_of(entries: &[u64], run: usize) -> Outputs {
    outputs(texts_of(entries, run).flat_map(|text| TARGETS.map(|target| (target, text.clone()))))
}

impl Model<'_> {
    fn unsettled(&self) -> Vec<u64> {
        let millis = |id: &str| id.trim_end_matches("-0").parse::<u64>().unwrap();
        match self.cursor {
            Some(_) => (millis(&self.rig.ask("HGET {s}:cursors g")) + 1..=ENTRIES).collect(),
            None => self.rig.firsts("XPENDING s g - + 99").split_whitespace().map(millis).collect(),
        }
    }

    /// Returns the commands that follow from its reply.
    fn send(&mut self, command: Command) -> Vec<Command> {
        let rig = self.rig;
        match command {
            Command::Settle(entries, number) => {
                let (before, outputs) = (self.unsettled(), outputs_of(&entries, number));
                if let Some((cursor, at)) = &self.cursor {
                    let place = (Checkpoint { position: id(entries[0] - 1), ..*at }, entry_ref(entries[0]));
                    rig.go(cursor.complete_with_outputs(place, (&outputs, false), None)).unwrap();
                } else {
                    rig.go(rig.complete_with_outputs(&run(&entries, &outputs), Default::default()));
                }
                let counts = entries.iter().all(|n| before.contains(n));
                let left = before.into_iter().filter(|n| !(counts && entries.contains(n)));
                assert_eq!(self.unsettled(), Vec::from_iter(left));
                self.expected.extend(texts_of(&entries, number).filter(|_| counts));
                Vec::new()
            }
            Command::Take => {
                let mut targets = rig.go(rig.take_staged(9, NOW));
                targets.sort_by(|a, b| a.key.cmp(&b.key));
                targets.into_iter().map(Command::Read).collect()
            }
            Command::Read(target) => match rig.go(rig.read_staged(&target, EntryId::ZERO, self.rng.usize(1..6))) {
                page if page.is_empty() => vec![Command::Confirm(target, Ok(None))],
                page => vec![Command::Forward(target, page)],
            },
            Command::Forward(target, page) => {
                let answer = rig.tokio.block_on(rig.forward(&target, EntryId::ZERO, &page)).map(Some);
                vec![Command::Confirm(target, answer.map_err(|error| error.to_string()))]
            }
            Command::Confirm(target, answer) => {
                rig.go(rig.confirm_forwarded(&target, &answer, NOW));
                Vec::new()
            }
        }
    }

    /// A target refuses while a string has its name. Its entries are kept under another name meanwhile.
    fn switch(&mut self, at: usize) {
        let target = TARGETS[at];
        self.is_refusing[at] ^= true;
        self.rig.ask(&match self.is_refusing[at] {
            true => format!("RENAME {target} kept-{target}; SET {target} in-the-way"),
            false => format!("RENAME kept-{target} {target}"),
        });
    }

    fn check(&self) {
        for (target, is_refusing) in TARGETS.iter().zip(self.is_refusing) {
            let arrived = self.rig.texts(&format!("{}{target}", if is_refusing { "kept-" } else { "" }));
            let staged = self.rig.texts(&format!("@staged={target}"));
            assert!(self.expected.starts_with(&arrived), "{target} has a repeat, or is out of order: {arrived:?}");
            assert!(staged.ends_with(&self.expected[arrived.len()..]), "an output for {target} is lost");
        }
    }

    fn step(&mut self) {
        let (unsettled, made) = (self.unsettled(), self.commands.len());
        let command = match self.rng.u8(..12) {
            0 => {
                let at = self.rng.usize(..2);
                return self.switch(at);
            }
            1 | 2 if !unsettled.is_empty() => {
                let first = if self.cursor.is_some() { 0 } else { self.rng.usize(..unsettled.len()) };
                let batch = if self.cursor.is_some() { 1 } else { self.rng.usize(1..3) };
                return self
                    .commands
                    .push(Command::Settle(unsettled[first..].iter().take(batch).copied().collect(), made));
            }
            3..5 => self.commands[self.rng.usize(..made)].clone(),
            5..11 => self.commands[made - 1 - self.rng.usize(..made.min(3))].clone(),
            _ => Command::Take,
        };
        let following = self.send(command);
        self.commands.extend(following);
        self.check();
    }

    fn finish(&mut self) {
        (0..2).for_each(|at| _ = self.is_refusing[at].then(|| self.switch(at)));
        self.unsettled().into_iter().for_each(|n| _ = self.send(Command::Settle(vec![n], 0)));
        for _ in 0..200 {
            let mut commands = vec![Command::Take];
            while let Some(command) = commands.pop() {
                commands.extend(self.send(command));
            }
            if self.rig.ask("EXISTS @staged @staged=t @staged=u") == "0" {
                break;
            }
        }
        assert_eq!(self.expected.len() as u64, 2 * ENTRIES);
        assert_eq!(TARGETS.map(|target| self.rig.texts(target)), [(); 2].map(|()| self.expected.clone()));
        assert_eq!(self.rig.ask("EXISTS @staged @staged=t @staged=u"), "0");
    }
}

#[test]
fn outputs_arrive_once_and_in_order_whatever_is_repeated_late_or_refused() {
    let rig = Rig::empty();
    for seed in 0..24 {
        rig.ask("FLUSHALL; XADD t MAXLEN 0 * f v; XADD u MAXLEN 0 * f v");
        (1..=ENTRIES).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
        let cursor = if seed % 3 == 0 {
            let cursor = CursorStore(rig.consumer("a"));
            let at = rig
                .go(cursor.take_ownership(HOUR, false, Position::After(EntryId::ZERO), GapToHaltAt::None))
                .unwrap()
                .checkpoint;
            rig.ask("HSET {s}:cursors g 0-0");
            Some((cursor, Checkpoint { saved: EntryId::ZERO, ..at }))
        } else {
            rig.ask("XGROUP CREATE s g 0; XREADGROUP GROUP g a STREAMS s >");
            None
        };
        let (rng, commands) = (Rng::with_seed(seed), vec![Command::Take]);
        let mut model = Model { rig: &rig, rng, cursor, commands, expected: Vec::new(), is_refusing: [false; 2] };
        let running = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..200).for_each(|_| model.step());
            model.finish();
        }));
        assert!(running.is_ok(), "seed {seed}");
    }
}
