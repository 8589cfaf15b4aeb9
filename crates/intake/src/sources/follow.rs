//! Log files as they grow and are rotated. Positions are kept in the store, under the files' marks.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use recoflow_data::log::{Actions, MessageReader};
use recoflow_data::read::{Format, Source, Start, head};
use recoflow_data::storage::{Input, Location, find};
use recoflow_data::time;
use recoflow_publisher::{Key, Op, Reply};

use super::tail::{Position, Step, Tail};
use crate::{Inlet, Result};

/// Asking an open file for its size takes a microsecond, and works on any file system.
const POLL: Duration = Duration::from_millis(5);

/// How often the paths are searched for new files, unless that would take more than a fiftieth of the time.
const SCAN: Duration = Duration::from_millis(100);

/// So many of the newest files stay open. The others are opened when a search finds them changed.
const MAX_OPEN: usize = 64;

/// A file that has left the paths is read until it has been still this long, since its writer may not know yet.
const LINGER: Duration = Duration::from_secs(300);

/// A file that was written this recently may be a copy in the making.
const COPYING: i64 = 2000;

/// The field of the positions that says that the source has been followed before, and in which format.
const VERSION: (&str, &[u8]) = ("version", b"1");

pub(super) struct Follower {
    source: Source,
    actions: Actions,
    /// In the order in which they were written, each with the mark that its position was last kept under.
    open: Vec<(Tail, Option<u64>)>,
    /// The size and time of each closed file, by inode, as they were when it had been read.
    closed: HashMap<String, (u64, i64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Read,
    SkipToEnd,
    Ignore,
}

impl Follower {
    pub fn new(source: &Source, actions: &Actions) -> Result<Follower> {
        // Whatever is wrong with the settings should show now, not with the first line.
        let format = source.format.filter(|&format| format != Format::Csv);
        let format = format.or(Some(if source.pattern.is_some() { Format::Lines } else { Format::Jsonl }));
        MessageReader::for_broker(&Source { format, ..source.clone() }, actions)?;
        Ok(Follower { source: source.clone(), actions: actions.clone(), open: Vec::new(), closed: HashMap::new() })
    }

    pub async fn run(mut self, inlet: &Inlet) {
        let is_new = ask(inlet, vec![Op::GetField(positions(inlet), VERSION.0.into())]).await == [Reply::Nothing];
        if is_new && self.source.start == Start::End {
            self.scan(inlet, Unknown::SkipToEnd).await;
        }
        ask(inlet, vec![Op::SetField(positions(inlet), VERSION.0.into(), VERSION.1.into())]).await;
        let (mut next_scan, mut may_have_rotated) = (Instant::now(), true);
        loop {
            if std::mem::take(&mut may_have_rotated) {
                for file in self.rotated() {
                    self.adopt(&file, inlet, Unknown::Ignore).await;
                }
                next_scan = Instant::now();
            }
            if Instant::now() >= next_scan {
                next_scan = Instant::now() + SCAN.max(50 * self.scan(inlet, Unknown::Read).await);
            }
            let mut has_moved = false;
            for at in (0..self.open.len()).rev() {
                match self.step(at, inlet).await {
                    Step::Moved => has_moved = true,
                    Step::Waiting => {}
                    Step::Cut => (_, may_have_rotated) = (self.open.remove(at), true),
                }
            }
            if !has_moved && !may_have_rotated {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    async fn step(&mut self, at: usize, inlet: &Inlet) -> Step {
        let step = self.open[at].0.step(&self.source, &self.actions, inlet).await;
        if let Ok(Step::Moved) = step {
            self.keep_position(at, inlet).await;
        }
        step.inspect_err(|error| inlet.trouble(error)).unwrap_or(Step::Waiting)
    }

    async fn keep_position(&mut self, at: usize, inlet: &Inlet) {
        let (tail, kept) = &mut self.open[at];
        let mut ops = vec![Op::SetField(positions(inlet), field(tail.mark()), tail.position.to_bytes())];
        let stale = kept.replace(tail.mark()).filter(|&kept| kept != tail.mark());
        ops.extend(stale.map(|mark| Op::DeleteField(positions(inlet), field(mark))));
        ask(inlet, ops).await;
    }

    /// Opens the files that are new or changed, and closes those that are done. Returns how long the search took.
    async fn scan(&mut self, inlet: &Inlet, unknown: Unknown) -> Duration {
        let (began, mut files) = (Instant::now(), Vec::new());
        for path in &self.source.paths {
            match find(path) {
                Ok(found) => files.extend(found),
                // Between a rotation and the writer's next line there may be none.
                Err(_) if !self.open.is_empty() => {}
                Err(error) => inlet.trouble(&error),
            }
        }
        let took = began.elapsed();
        files.sort_by_key(|file| file.modified);
        let (old, newest) = files.split_at(files.len().saturating_sub(MAX_OPEN));
        for file in old {
            self.adopt(file, inlet, unknown).await;
            let Some(at) = self.open.iter().position(|(tail, _)| tail.is(file)) else {
                continue;
            };
            while let Step::Moved = self.step(at, inlet).await {}
            self.open.remove(at);
            self.closed.insert(file.identity.clone(), (file.size, file.modified));
        }
        for file in newest {
            self.adopt(file, inlet, unknown).await;
        }
        let found: HashSet<&String> = files.iter().map(|file| &file.identity).collect();
        self.open.retain(|(tail, _)| found.contains(&tail.input.identity) || tail.idle_since.elapsed() < LINGER);
        self.closed.retain(|identity, _| found.contains(identity));
        took
    }

    /// The files beside the followed ones whose names go on from theirs, as `access.log.1` does.
    fn rotated(&self) -> Vec<Input> {
        let found = self.source.paths.iter().flat_map(|path| find(path).unwrap_or_default());
        let names: HashSet<String> =
            found.map(|file| file.location.to_string()).chain(self.source.paths.clone()).collect();
        let folders: HashSet<&Path> = names.iter().filter_map(|name| Path::new(name).parent()).collect();
        let list = |folder: &Path| {
            let entries = std::fs::read_dir(if folder == Path::new("") { Path::new(".") } else { folder });
            Vec::from_iter(entries.into_iter().flatten().flatten().map(|entry| folder.join(entry.file_name())))
        };
        let is_rotated = |name: &str| name.match_indices(['.', '-', '_']).any(|(at, _)| names.contains(&name[..at]));
        let rotated = folders.into_iter().flat_map(list).filter(|path| path.to_str().is_some_and(is_rotated));
        rotated.filter_map(|path| Location::Disk(path).file().ok()?).collect()
    }

    /// Opens a file that is not open, and goes to the position that is kept for its contents.
    async fn adopt(&mut self, file: &Input, inlet: &Inlet, unknown: Unknown) {
        let is_open = self.open.iter().any(|(tail, _)| tail.is(file));
        if !is_open && self.closed.get(&file.identity) != Some(&(file.size, file.modified)) {
            let _ = self.try_adopt(file, inlet, unknown).await.inspect_err(|error| inlet.trouble(error));
        }
    }

    async fn try_adopt(&mut self, file: &Input, inlet: &Inlet, unknown: Unknown) -> Result<()> {
        let Location::Disk(path) = &file.location else { return Ok(()) };
        let (magic, is_packed) = (file.read(0..4)?, head(file, 0)?.1);
        if is_packed || magic == b"PAR1" || magic == b"PK\x03\x04" {
            self.closed.insert(file.identity.clone(), (file.size, file.modified));
            return Ok(());
        }
        let mut tail = Tail::open(path, file)?;
        let kept = ask(inlet, tail.marks.all().map(|mark| Op::GetField(positions(inlet), field(mark))).collect()).await;
        let read = |(reply, mark): (Reply, u64)| Some((Position::from_bytes(&reply.bytes()?)?, mark));
        let mut kept = Vec::from_iter(kept.into_iter().zip(tail.marks.all()).filter_map(read));
        kept.sort();
        let is_fresh = (time::now() - file.modified / 1_000_000).abs() < COPYING;
        if is_fresh && unknown == Unknown::Read && kept.last().is_some_and(|(last, _)| last.offset > file.size) {
            return Ok(());
        }
        let known = kept.into_iter().rev().find(|&(position, _)| tail.has(position).unwrap_or(false));
        match (known, unknown) {
            (Some((position, _)), _) => tail.position = position,
            (None, Unknown::Read) => {}
            (None, Unknown::SkipToEnd) => tail.skip()?,
            (None, Unknown::Ignore) => return Ok(()),
        }
        self.open.push((tail, known.map(|(_, mark)| mark)));
        if unknown == Unknown::SkipToEnd {
            self.keep_position(self.open.len() - 1, inlet).await;
        }
        Ok(())
    }
}

/// A hash from marks to positions.
fn positions(inlet: &Inlet) -> Key {
    inlet.journal.shelf.key(&format!("followed.{}", inlet.name))
}

async fn ask(inlet: &Inlet, ops: Vec<Op>) -> Vec<Reply> {
    inlet.insist(async || Ok(inlet.journal.shelf.run(ops.clone()).await?)).await
}

fn field(mark: u64) -> String {
    format!("{mark:016x}")
}
