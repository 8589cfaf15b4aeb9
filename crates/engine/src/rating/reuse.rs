//! Reading a log of which earlier runs have read most files.

use std::collections::HashSet;
use std::path::Path;

use recoflow_als::Peers;
use recoflow_data::log::{Log, Rule};
use recoflow_data::read::{Origin, Source};

use super::Events;
use super::pack::{Packer, failure};
use crate::{Result, Team};

/// More new files than this are read in groups, each of which is read again if one of its files changes.
const MOST_SEGMENTS: usize = 100;

/// A file of the log: the places of its source and of itself there, and a digest of all that decides its events.
type File = ((usize, usize), u64);

/// To be called before any is read, so that an edit during the read shows in the next run.
fn files(team: &Team, log: &Log, rule: &Rule) -> Vec<File> {
    let mut files = Vec::new();
    for (source, pinned) in log.sources.iter().enumerate() {
        let (settings, rating) = (Source { paths: Vec::new(), ..pinned.source.clone() }, &rule.settings);
        let shared =
            serde_json::json!([env!("CARGO_PKG_VERSION"), team.count(), source, settings, rating.weights, rating.undo]);
        for (at, origin) in pinned.origins.iter().enumerate() {
            let digest = match origin {
                Origin::File(input) => {
                    serde_json::json!([shared, input.location.absolute(), input, input.inode_changed()]).to_string()
                }
                // Nothing tells whether the answer to a query has changed.
                Origin::Query => format!("{source} {}", recoflow_data::time::now()),
            };
            files.push(((source, at), xxhash_rust::xxh3::xxh3_64(digest.as_bytes())));
        }
    }
    files
}

impl Events {
    /// As [`Events::read`], but keeps each file's events in `folder`, and takes those of unchanged files from there.
    /// Also returns the number of files that it did not have to read.
    pub fn read_changes(
        team: &Team,
        log: &Log,
        rule: &Rule,
        (folder, memory): (&Path, usize),
        erased: &[(u64, i64)],
    ) -> Result<(Events, usize)> {
        let files: Vec<File> = team.share(&files(team, log, rule))?.swap_remove(0);
        let (current, failed) =
            (HashSet::<u64>::from_iter(files.iter().map(|(_, digest)| *digest)), |cause| failure(folder, cause));
        // Workers on one host share their folder.
        let own = folder.join(team.index().to_string());
        let open = || Packer::open(&own, erased, |segment| segment.files.iter().all(|digest| current.contains(digest)));
        let packer = (files.len() > 1).then(open).transpose().map_err(failed)?.flatten();

        // Each file's events are shared out among all workers, so a segment counts only if they all have theirs.
        let kept = team.share(
            &packer
                .as_ref()
                .map(|packer| Vec::from_iter(packer.pack.segments.iter().map(|segment| segment.files.clone()))),
        )?;
        let (Some(mut packer), Some(kept)) = (packer, kept.into_iter().collect::<Option<Vec<Vec<Vec<u64>>>>>()) else {
            return Ok((Events::read(team, log, rule, folder, memory)?, 0));
        };
        packer.pack.segments.retain(|segment| kept.iter().all(|theirs| theirs.contains(&segment.files)));
        let unchanged =
            HashSet::<u64>::from_iter(packer.pack.segments.iter().flat_map(|segment| segment.files.iter().copied()));
        let new: Vec<File> = files.into_iter().filter(|(_, digest)| !unchanged.contains(digest)).collect();
        for group in new.chunks(new.len().div_ceil(MOST_SEGMENTS).max(1)) {
            let events = Events::read_some(team, log, rule, (folder, memory), |file| {
                group.binary_search_by_key(&file, |(place, _)| *place).is_ok()
            })?;
            let dropped = packer.add(group.iter().map(|(_, digest)| *digest).collect(), events).map_err(failed)?;
            let dropped = team.total(vec![dropped])?[0];
            if let Some(added) = packer.pack.segments.last_mut() {
                added.account.drop_rows("erased user", dropped);
            }
        }

        let mut all = Events::default();
        for segment in &packer.pack.segments {
            all.merge(segment.account.clone(), segment.timeline.clone(), segment.file_accounts.clone());
        }
        all.held.push(packer.finish().map_err(failed)?);
        Ok((all, unchanged.len()))
    }
}
