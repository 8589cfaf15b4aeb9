//! Reading all the sources of a log from many threads, and accounting for each file.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::parser::Parser;
use super::{Account, Actions, Events, FileAccount, roles};
use crate::read::{Origin, Share, Source, Table};
use crate::spelling::grouped;
use crate::{Error, Progress, Result, lock};

const DEFAULT_MAX_MALFORMED: f64 = 0.01;

/// Malformed rows that are listed for each worker. The rest are counted.
const MAX_REJECTS: usize = 1_000_000;

/// A smaller file is read by one worker.
const WORTH_SPLITTING: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedSource {
    pub source: Source,
    pub origins: Vec<Origin>,
}

/// The sources of a job, with their files as they were when it began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log {
    pub sources: Vec<PinnedSource>,
    /// The rows are finished ratings, so columns such as an action or a quantity are not looked for.
    pub is_ratings: bool,
    /// Files that turned out not to be splittable between workers.
    pub whole: Vec<String>,
}

impl Log {
    pub fn pin(sources: &[Source], is_ratings: bool) -> Result<Log> {
        let pin = |source: &Source| Ok(PinnedSource { source: source.clone(), origins: Origin::all(source)? });
        Ok(Log { sources: sources.iter().map(pin).collect::<Result<_>>()?, is_ratings, whole: Vec::new() })
    }

    /// The malformed rows as JSON Lines, and an error if any file has too many.
    pub fn judge(&self, mut shares: Vec<FileAccount>) -> (String, Result<()>) {
        shares.sort_by(|a, b| (a.source, &a.name, a.share).cmp(&(b.source, &b.name, b.share)));
        let (mut listing, mut verdict) = (String::new(), Ok(()));
        for file in shares.chunk_by_mut(|a, b| (a.source, &a.name) == (b.source, &b.name)) {
            let (mut before, mut first) = (0, None);
            for share in file.iter_mut() {
                share.rejects.sort_by_key(|reject| reject.line);
                for reject in &share.rejects {
                    let line = before + reject.line;
                    first.get_or_insert_with(|| format!(". Line {line}: {}", reject.reason));
                    listing += &format!(
                        "{}\n",
                        serde_json::json!({ "file": share.name, "line": line, "reason": reject.reason })
                    );
                }
                before += share.lines;
            }
            let (rows, malformed) =
                file.iter().fold((0, 0), |(rows, bad), share| (rows + share.rows, bad + share.malformed));
            let allowed = self.sources[file[0].source].source.max_malformed.unwrap_or(DEFAULT_MAX_MALFORMED);
            if malformed as f64 > allowed * rows as f64 && verdict.is_ok() {
                let (name, first, share) = (&file[0].name, first.unwrap_or_default(), allowed * 100.0);
                let count = format!("{} of {} rows are malformed", grouped(malformed), grouped(rows));
                verdict = Err(Error::Data(format!("{name}: {count}, above `max_malformed` ({share}%){first}")));
            }
        }
        (listing, verdict)
    }
}

#[derive(Clone, Copy)]
struct Piece {
    source: usize,
    origin: usize,
    share: Share,
}

#[derive(Default)]
struct Ledger {
    /// By source and file.
    files: BTreeMap<(usize, usize), FileAccount>,
    /// The rejects in all of them.
    listed: usize,
}

type Open = Arc<(Piece, Table)>;

/// One worker's share of a log. Each of its threads reads through its own [`LogReader::thread`].
pub struct LogReader {
    parsers: Vec<Parser>,
    bytes: u64,
    /// The pieces that are still to be opened, and the open ones.
    queue: Mutex<(VecDeque<Piece>, Vec<Open>)>,
    ledger: Mutex<Ledger>,
}

impl LogReader {
    pub fn new(log: &Log, actions: &Actions, worker: Share) -> Result<LogReader> {
        let mut parsers = Vec::new();
        for PinnedSource { source, origins } in &log.sources {
            if source.max_malformed.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
                return Err(Error::Settings("`max_malformed` must be a share from 0 to 1".into()));
            }
            let mut parser =
                Parser::new(source, origins, if log.is_ratings { &roles::RATINGS } else { &roles::LOG }, actions)?;
            parser.wanted.layout = if log.is_ratings { &["user", "item", "rating", "time"] } else { &[] };
            parser.needs_ratings = log.is_ratings && source.unrated.is_none();
            parsers.push(parser);
        }
        let (mut pieces, mut bytes) = (VecDeque::new(), 0);
        let files = log
            .sources
            .iter()
            .enumerate()
            .flat_map(|(source, pinned)| (0..pinned.origins.len()).map(move |i| (source, i)));
        for (turn, (source, origin)) in files.enumerate() {
            let file = &log.sources[source].origins[origin];
            let splits = file.size() >= WORTH_SPLITTING && !log.whole.contains(&file.name(&log.sources[source].source));
            // The first piece moves round, since it is the whole of a file that is compressed.
            let share =
                Share { index: (worker.index + turn) % worker.count, count: if splits { worker.count } else { 1 } };
            if share.index < share.count {
                pieces.push_back(Piece { source, origin, share });
                bytes += file.size() / share.count as u64;
            }
        }
        Ok(LogReader { parsers, bytes, queue: Mutex::new((pieces, Vec::new())), ledger: Mutex::default() })
    }

    /// Leaves out the files for which `is_wanted`, given the places of the source and of the file in it, does not hold.
    pub fn only(self, is_wanted: impl Fn(usize, usize) -> bool) -> LogReader {
        lock(&self.queue).0.retain(|piece| is_wanted(piece.source, piece.origin));
        self
    }

    /// The size of this share, in the units in which reading advances the progress.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A reader for one thread: each call gives its next block of events, and enters the rows in the account.
    pub fn thread<'a>(&'a self, progress: &'a Progress) -> impl FnMut(&mut Account) -> Result<Option<Events>> + 'a {
        let mut current: Option<Open> = None;
        move |account| loop {
            let Some(open) = current.take().map_or_else(|| self.take_file(account), |open| Ok(Some(open)))? else {
                return Ok(None);
            };
            let (piece, table) = &*open;
            let (Some(rows), Some(selection)) = (table.next()?, table.selection()) else {
                lock(&self.queue).1.retain(|other| !Arc::ptr_eq(other, &open));
                continue;
            };
            progress.advance(rows.bytes)?;
            let (read, lines) = ((rows.len() + rows.rejects.len()) as u64, rows.end_line.saturating_sub(1));
            let (events, rejects) =
                self.parsers[piece.source].parse(rows, selection, account).map_err(|e| e.within(table.name()))?;

            let Ledger { files, listed } = &mut *lock(&self.ledger);
            let (source, share) = (piece.source, piece.share.index);
            let new = || FileAccount { source, name: table.name().to_owned(), share, ..FileAccount::default() };
            let file = files.entry((source, piece.origin)).or_insert_with(new);
            (file.rows, file.lines, file.malformed) =
                (file.rows + read, file.lines.max(lines), file.malformed + rejects.len() as u64);
            let room = MAX_REJECTS.saturating_sub(*listed).min(rejects.len());
            file.rejects.extend(rejects.into_iter().take(room));
            *listed += room;
            current = Some(open);
            return Ok(Some(events));
        }
    }

    /// Opens the next file or, when none is left, joins the threads that are still reading one.
    fn take_file(&self, account: &mut Account) -> Result<Option<Open>> {
        // Opening under the lock keeps a thread from leaving just before the only file is ready.
        let (pieces, open) = &mut *lock(&self.queue);
        let Some(piece) = pieces.pop_front() else { return Ok(fastrand::choice(open.iter()).cloned()) };
        let parser = &self.parsers[piece.source];
        let table = Table::open(&parser.source, &parser.origins[piece.origin], &parser.wanted, piece.share)?;
        account.columns.extend(table.selection().map(|selection| {
            let roles = selection.labels.iter().zip(&selection.names).take(roles::LOG.len());
            roles.filter_map(|(role, name)| Some((role.clone(), name.clone()?))).collect()
        }));
        open.push(Arc::new((piece, table)));
        Ok(open.last().cloned())
    }

    pub fn into_files(self) -> Vec<FileAccount> {
        std::mem::take(&mut lock(&self.ledger).files).into_values().collect()
    }
}
