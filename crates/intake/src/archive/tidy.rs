//! Rewriting the archive's files: a finished day's small ones into few, and all of them without the erased.

use recoflow_data::storage::Input;
use recoflow_data::time;
use recoflow_publisher::wait;

use super::Turn;
use super::part::Part;
use crate::{Erased, Result};

/// Small files are merged up to this size, which is what the merge holds in memory a few times over.
const MERGED_BYTES: u64 = 64 << 20;

impl Turn<'_> {
    pub(super) fn merge(&mut self) -> Result<()> {
        let (folder, today) = (&self.archive.folder, format!("day={}", &time::show(time::now())[..10]));
        let name = |file: &Input| file.location.below(folder);
        let day = |file: &Input| name(file).split('/').next().unwrap_or_default().to_owned();
        // Files that are still to be written again keep their names.
        if !self.exists || self.state.journals.values().any(|reached| reached.writing.is_some()) {
            return Ok(());
        }
        let mut small = self.archive.files(&self.state)?;
        small.retain(|file| day(file) < today && name(file).contains("/new-"));
        for mut files in small.chunk_by(|a, b| day(a) == day(b)) {
            while files.len() > 1 {
                let sizes = files.iter().scan(0, |size, file| Some(*size + file.size).inspect(|sum| *size = *sum));
                let (group, rest) = files.split_at(sizes.take_while(|&size| size <= MERGED_BYTES).count().max(1));
                let (merged, mut all) = (name(&group[0]).replace("/new-", "/all-"), Part::default());
                for file in group {
                    self.progress.advance(0)?;
                    all.read(file)?;
                }
                self.state.merging = Some((merged.clone(), group.iter().map(name).collect()));
                self.save()?;
                all.without_repeats().write(&folder.join(&merged))?;
                self.finish_merge()?;
                files = rest;
            }
        }
        Ok(())
    }

    /// Deletes the small files that a merged one has replaced, or forgets a merge that got nowhere.
    pub(super) fn finish_merge(&mut self) -> Result<()> {
        let (folder, Some((merged, small))) = (&self.archive.folder, self.state.merging.take()) else { return Ok(()) };
        if folder.join(&merged).file()?.is_some() {
            self.check()?;
            for name in small {
                folder.join(&name).file()?.map_or(Ok(()), |file| file.location.delete())?;
            }
        }
        self.save()
    }

    /// Clears the files of the users who have been erased, if any have been since the last time.
    pub(super) fn purge(&mut self) -> Result<()> {
        let erased = wait(Erased::load(&self.journal.shelf))?;
        if !self.exists || erased.digest() == self.state.erased {
            return Ok(());
        }
        for file in self.archive.files(&self.state)? {
            self.progress.advance(0)?;
            if !Part::has_user(&file, |user| erased.has(user))? {
                continue;
            }
            let mut all = Part::default();
            all.read(&file)?;
            let is_erased = |(user, time, arrived)| erased.covers(user, time, arrived);
            let kept = all.select((0..all.len()).filter(|&row| !is_erased(all.who_and_when(row))));
            self.check()?;
            match kept.len() {
                0 => file.location.delete()?,
                count if count < all.len() => kept.write(&file.location)?,
                _ => {}
            }
        }
        self.state.erased = erased.digest();
        self.save()
    }
}
