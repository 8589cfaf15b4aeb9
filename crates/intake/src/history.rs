//! What a batch job reads: the logs and the archive, with each event in only one of them.

use std::collections::BTreeMap;

use recoflow_data::log::{Log, PinnedSource, roles};
use recoflow_data::read::{ColumnRef, Condition, Origin, Scalar, Share, Source, Table, Wanted, head};
use recoflow_data::storage::{Input, Location, find};
use recoflow_data::time;

use crate::archive::{origin_label, reading};
use crate::marks::{HEAD, Marks, STILL_WRITTEN};
use crate::offsets::Direct;
use crate::{Offsets, Result, Snapshot, check_sources, streams};

pub struct History {
    /// Has no source at all if there is no log and nothing has been archived.
    pub log: Log,
    /// The streamed events that the log has.
    pub offsets: Offsets,
}

impl History {
    /// The archive is pinned first, so that a followed file has every line that the archive has of it.
    pub fn pin(sources: &[Source], archive: Snapshot) -> Result<History> {
        check_sources(sources)?;
        let (mut log, mut logs) = (Log { sources: Vec::new(), is_ratings: false, whole: Vec::new() }, BTreeMap::new());
        let is_archived = |origin: &Origin| matches!(origin, Origin::File(file) if archive.holds(file));
        for source in sources.iter().filter(|source| source.has_log() || !streams(source)) {
            let mut origins = if source.follow { followed(source)? } else { Origin::all(source)? };
            origins.retain(|origin| !is_archived(origin));
            if origins.is_empty() {
                continue;
            } else if let Some(name) = source.name.as_ref().filter(|_| streams(source) || !archive.files.is_empty()) {
                logs.insert(name.clone(), direct(source, &origins)?);
            }
            log.sources.push(PinnedSource { source: source.clone(), origins });
        }
        if !archive.files.is_empty() {
            let values: Vec<Scalar> = logs.iter().flat_map(|(name, log)| labels(name, log)).map(Scalar::Text).collect();
            let (name, column) = (Some("already counted from its own log".into()), ColumnRef::Name("origin".into()));
            let twice = Condition { name, column, values, pattern: None, networks: Vec::new(), min: None, max: None };
            let source = Source {
                paths: vec![archive.folder.to_string()],
                drop: Vec::from_iter(Some(twice).filter(|twice| !twice.values.is_empty())),
                // Calendar days are in the first source's zone, also when only the archive has its events.
                time_zone: sources.first().and_then(|first| first.time_zone.clone()),
                ..reading()
            };
            log.sources.push(PinnedSource { source, origins: archive.files.into_iter().map(Origin::File).collect() });
        }
        Ok(History { log, offsets: Offsets { archived: archive.cursors, logs } })
    }
}

/// The files of a followed source, up to their last whole line. They may all be on other hosts.
fn followed(source: &Source) -> Result<Vec<Origin>> {
    let is_here = |path: &&String| !matches!(find(path), Err(recoflow_data::Error::Data(_)));
    let here = Source::at(source.paths.iter().filter(is_here));
    let mut origins = if here.paths.is_empty() { Vec::new() } else { Origin::all(&here)? };
    for origin in &mut origins {
        if let Origin::File(file) = origin
            && time::now() - modified(file) < STILL_WRITTEN
            && !head(file, 0)?.1
            && !["parquet", "xlsx"].contains(&file.location.extension().as_str())
        {
            file.size = whole_lines(file)?;
        }
    }
    Ok(origins)
}

fn whole_lines(file: &Input) -> Result<u64> {
    let mut end = file.size;
    while end > 0 {
        let start = end.saturating_sub(64 << 10);
        match memchr::memrchr(b'\n', &file.read(start..end)?) {
            Some(last) => return Ok(start + last as u64 + 1),
            None => end = start,
        }
    }
    Ok(0)
}

fn modified(file: &Input) -> i64 {
    if let Location::Disk(_) = file.location { file.modified / 1_000_000 } else { file.modified * 1000 }
}

fn direct(source: &Source, origins: &[Origin]) -> Result<Direct> {
    let mut marks = BTreeMap::<u64, u64>::new();
    // A source that is no longer followed may have been, so any file on disk is looked at.
    for origin in origins {
        let Origin::File(file @ Input { location: Location::Disk(_), .. }) = origin else { continue };
        let (start, is_packed) = head(file, HEAD)?;
        for mark in Marks::of(&start).all() {
            let read = marks.entry(mark).or_default();
            *read = (*read).max(if is_packed { u64::MAX } else { file.size });
        }
    }
    let marks = marks.into_iter().collect();
    if source.follow {
        return Ok(Direct { marks, ..Direct::default() });
    }
    let written = |origin: &&Origin| if let Origin::File(file) = origin { modified(file) } else { time::now() };
    let filled = || origins.iter().filter(|origin| **origin == Origin::Query || origin.size() > 0);
    let mut ends = Vec::from_iter([filled().min_by_key(written), filled().max_by_key(written)].into_iter().flatten());
    ends.dedup();
    let mut has_ids = true;
    for origin in &ends {
        has_ids &= names_events(source, origin)?;
    }
    Ok(Direct { marks, copied_until: ends.last().map(written), has_ids })
}

fn names_events(source: &Source, origin: &Origin) -> Result<bool> {
    let role = roles::EVENT_ID.name;
    if let Some(columns) = &source.columns {
        return Ok(columns.contains_key(role));
    }
    let table = Table::open(source, origin, &Wanted::new(source, &roles::LOG)?, Share::WHOLE)?;
    let chosen = table.selection().into_iter().flat_map(|selection| selection.labels.iter().zip(&selection.names));
    Ok({ chosen }.any(|(label, name)| label == role && name.is_some()))
}

/// The origins of the archive's events that this source's own log has too.
fn labels<'a>(source: &'a str, log: &'a Direct) -> impl Iterator<Item = String> + 'a {
    let files = log.marks.iter().map(|&(mark, _)| crate::Origin::File { mark, offset: 0 });
    let copied = [crate::Origin::Message].into_iter().chain((!log.has_ids).then_some(crate::Origin::Id));
    files.chain(copied.filter(|_| log.copied_until.is_some())).map(|origin| origin_label(source, origin))
}
