//! The events of a log's files, kept from one run to the next, so that only new and changed files are read again.
//!
//! They are kept as they wait to be rated, and not as tallies: the as-of time, the window, repeats and robots differ
//! from run to run, and held-out stretches need each event's time. One file holds a segment for each file of the log,
//! and an index that is replaced last says which segments count.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use recoflow_data::log::{Account, FileAccount};
use recoflow_data::{Codes, Ids, Interner, Spelled};
use serde::{Deserialize, Serialize};

use super::collect::{PARTITIONS, Waiting};
use super::held::{Held, Waits};
use super::{Events, Timeline};
use crate::Error;

const VERSION: u32 = 1;
const INDEX: &str = "index";
const EVENTS: &str = "events";

/// The bytes of an event, an amount and an event id.
const SIZES: [u64; 3] = [size_of::<Waiting>() as u64, 4, 8];

/// The events of some files, partition by partition: each has its records, then its amounts, then its event ids.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    /// Digests of the files as they were, with the settings that they were read by.
    pub files: Vec<u64>,
    pub account: Account,
    pub timeline: Timeline,
    pub file_accounts: Vec<FileAccount>,
    /// Where each partition starts, and its three counts.
    extents: Vec<(u64, [u32; 3])>,
    end: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    version: u32,
    #[serde(with = "serde_bytes")]
    users: Vec<u8>,
    #[serde(with = "serde_bytes")]
    items: Vec<u8>,
    /// The erasures that the events already lack.
    erased: Vec<(u64, i64)>,
    segments: Vec<Segment>,
}

/// Locked for as long as it is open.
pub(super) struct Pack {
    folder: PathBuf,
    file: File,
    pub segments: Vec<Segment>,
}

/// A pack that is being brought up to date.
pub(super) struct Packer {
    pub pack: Pack,
    users: Interner,
    items: Interner,
    /// In order.
    erased: Vec<(u64, i64)>,
    /// The stored index no longer describes the pack.
    needs_index: bool,
}

fn number(interner: &mut Interner, id: &str) -> u32 {
    interner.number(Spelled::new(id.as_bytes(), 0..id.len()))
}

/// Removes the kept events in `folder`, once no run is using them.
pub fn discard_kept(folder: &Path) -> crate::Result<()> {
    let discard = |own: io::Result<std::fs::DirEntry>| {
        let own = own?.path();
        let file = File::options().write(true).create(true).truncate(false).open(own.join(EVENTS))?;
        file.lock()?;
        std::fs::write(own.join(INDEX), [])?;
        file.set_len(0)
    };
    std::fs::read_dir(folder).into_iter().flatten().try_for_each(discard).map_err(|cause| failure(folder, cause))
}

impl Packer {
    /// Keeps the segments for which `is_current` holds. Nothing if another run has the pack.
    pub fn open(
        folder: &Path,
        erased: &[(u64, i64)],
        is_current: impl Fn(&Segment) -> bool,
    ) -> io::Result<Option<Packer>> {
        std::fs::create_dir_all(folder)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join(EVENTS))?;
        if file.try_lock().is_err() {
            return Ok(None);
        }
        let (stored, length) = (std::fs::read(folder.join(INDEX)).unwrap_or_default(), file.metadata()?.len());
        let checked = stored
            .split_first_chunk()
            .filter(|(sum, rest)| u64::from_le_bytes(**sum) == xxhash_rust::xxh3::xxh3_64(rest));
        let mut index: Index = checked.and_then(|(_, rest)| postcard::from_bytes(rest).ok()).unwrap_or_default();
        index.segments.retain(|segment| segment.end <= length && is_current(segment));

        let (users, mut erased) = (Ids::from_bytes(&index.users), erased.to_vec());
        erased.sort_unstable();
        let newly: Vec<u64> =
            erased.iter().filter(|one| index.erased.binary_search(one).is_err()).map(|(hash, _)| *hash).collect();
        let holds_erased =
            !newly.is_empty() && (0..users.len()).any(|user| newly.binary_search(&users.hash(user)).is_ok());
        let live: u64 = index.segments.iter().map(|segment| segment.end - segment.extents[0].0).sum();
        let is_wasteful = index.segments.last().is_none_or(|last| last.end > 2 * live);
        let mut packer = Packer {
            pack: Pack { folder: folder.to_owned(), file, segments: Vec::new() },
            users: Interner::default(),
            items: Interner::default(),
            erased,
            needs_index: false,
        };
        if index.version == VERSION && !holds_erased && !is_wasteful {
            users.iter().for_each(|id| _ = number(&mut packer.users, id));
            Ids::from_bytes(&index.items).iter().for_each(|id| _ = number(&mut packer.items, id));
            packer.pack.segments = index.segments;
        }
        // What follows is written over, so the old index must not outlive a crash.
        let end = packer.pack.segments.last().map_or(0, |last| last.end);
        if end < length {
            File::create(folder.join(INDEX))?.sync_all()?;
            packer.pack.file.set_len(end)?;
            packer.needs_index = true;
        }
        Ok(Some(packer))
    }

    /// Adds the events of the `files`, and returns how many it left out for being of erased users.
    pub fn add(
        &mut self,
        files: Vec<u64>,
        Events { held, timeline, account, files: file_accounts }: Events,
    ) -> io::Result<u64> {
        let (mut out, mut extents, mut dropped) = (BufWriter::with_capacity(1 << 20, &self.pack.file), Vec::new(), 0);
        let mut end = out.seek(SeekFrom::End(0))?;
        let erased_at =
            |hash: u64| self.erased.binary_search_by_key(&hash, |(hash, _)| *hash).ok().map(|at| self.erased[at].1);
        let mut numbers: Vec<(Vec<Option<u32>>, Vec<u32>)> = Vec::new();
        for Held { users, items, .. } in &held {
            numbers.push((vec![None; users.len()], items.iter().map(|id| number(&mut self.items, id)).collect()));
        }
        for partition in 0..PARTITIONS {
            let (mut records, mut amounts, mut ids) = (Vec::<Waiting>::new(), Vec::new(), Vec::new());
            // One thread has all of a partition.
            for (held, (users, items)) in
                held.iter().zip(&mut numbers).filter(|(held, _)| held.events.len(partition) > 0)
            {
                let ((all_amounts, all_ids), mut at) = (held.events.extras(partition)?, 0);
                held.events.read(partition, |block| {
                    for record in block {
                        let (user, place) = (held.user_codes.get(record.user) as usize, at);
                        at += 1;
                        if !self.erased.is_empty()
                            && erased_at(held.users.hash(user)).is_some_and(|at| record.stamp >> 8 <= at)
                        {
                            dropped += 1;
                            continue;
                        }
                        let user = *users[user].get_or_insert_with(|| number(&mut self.users, held.users.get(user)));
                        let item = items[held.item_codes.get(record.item) as usize];
                        records.push(Waiting { user, item, stamp: record.stamp });
                        amounts.extend(all_amounts.get(place));
                        ids.extend(all_ids.get(place));
                    }
                })?;
            }
            let (amounts, ids): (Vec<f32>, Vec<u64>) = (amounts, ids);
            let counts = [records.len(), amounts.len(), ids.len()].map(u32::try_from);
            let [Ok(a), Ok(b), Ok(c)] = counts else { return Err(io::ErrorKind::FileTooLarge.into()) };
            extents.push((end, [a, b, c]));
            for bytes in
                [bytemuck::cast_slice::<_, u8>(&records), bytemuck::cast_slice(&amounts), bytemuck::cast_slice(&ids)]
            {
                out.write_all(bytes)?;
                end += bytes.len() as u64;
            }
        }
        out.flush()?;
        drop(out);
        self.pack.segments.push(Segment { files, account, timeline, file_accounts, extents, end });
        self.needs_index = true;
        Ok(dropped)
    }

    /// Makes the pack count, and returns all its events.
    pub fn finish(self) -> io::Result<Held> {
        let Packer { mut pack, users, items, erased, needs_index } = self;
        let (users, items) = (users.into_ids(), items.into_ids());
        if needs_index {
            let index = Index {
                version: VERSION,
                users: users.to_bytes(),
                items: items.to_bytes(),
                erased,
                segments: pack.segments,
            };
            let bytes = postcard::to_stdvec(&index).map_err(io::Error::other)?;
            pack.file.sync_data()?;
            std::fs::write(
                pack.folder.join(INDEX),
                [&xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes(), &bytes[..]].concat(),
            )?;
            pack.segments = index.segments;
        }
        let (user_codes, item_codes) = (Codes::plain(users.len()), Codes::plain(items.len()));
        Ok(Held { users, items, user_codes, item_codes, events: Waits::Packed(pack) })
    }
}

impl Pack {
    pub fn count(&self, partition: usize, column: usize) -> usize {
        self.segments.iter().map(|segment| segment.extents[partition].1[column] as usize).sum()
    }

    fn append<T: Pod>(&self, (start, counts): (u64, [u32; 3]), column: usize, into: &mut Vec<T>) -> io::Result<()> {
        let (before, filled) = ((0..column).map(|i| u64::from(counts[i]) * SIZES[i]).sum::<u64>(), into.len());
        into.resize(filled + counts[column] as usize, T::zeroed());
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut into[filled..]), start + before)
    }

    /// A partition's amounts or event ids, with `filler` for the events of one segment that lack them before the next.
    pub fn column<T: Pod>(&self, partition: usize, column: usize, filler: T) -> io::Result<Vec<T>> {
        let (mut all, mut events) = (Vec::new(), 0);
        for extent in self.segments.iter().map(|segment| segment.extents[partition]) {
            if extent.1[column] > 0 {
                all.resize(events, filler);
                self.append(extent, column, &mut all)?;
            }
            events += extent.1[0] as usize;
        }
        Ok(all)
    }

    pub fn read(&self, partition: usize, mut visit: impl FnMut(&[Waiting])) -> io::Result<()> {
        let mut records = Vec::new();
        for segment in &self.segments {
            records.clear();
            self.append(segment.extents[partition], 0, &mut records)?;
            visit(&records);
        }
        Ok(())
    }

    pub fn error(&self, cause: io::Error) -> Error {
        failure(&self.folder, cause)
    }
}

pub(super) fn failure(folder: &Path, cause: io::Error) -> Error {
    Error::Failed(format!("cannot keep the log's events in {}: {cause}", folder.display()))
}
