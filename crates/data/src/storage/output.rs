//! Outputs appear whole or not at all, and replace only what an earlier run wrote.
//!
//! On disk, parts are written to a hidden folder beside the target, which is then swapped in. S3 cannot rename, so
//! there parts go straight to their folder under names that no other run uses, and the manifest makes them count.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Input, Location};
use crate::{Error, Result};

/// The manifest of a table that is a folder. Spark and Arrow pass over names that start with an underscore.
pub const MANIFEST: &str = "_recoflow.json";

const VERSION: u32 = 1;
const DRAFT: &str = ".recoflow-draft-";
const RUN: &str = "-recoflow-";

/// The file that is written last, and lists the parts of a folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest<T> {
    /// "recoflow-" and the kind of folder.
    pub format: String,
    pub version: u32,
    pub parts: Vec<String>,
    #[serde(flatten)]
    pub details: T,
}

impl<T: DeserializeOwned> Manifest<T> {
    pub fn read(folder: &Location, name: &str) -> Result<Option<Self>> {
        let Some(file) = folder.join(name).file()? else { return Ok(None) };
        let bytes = file.read(0..64 << 20)?;
        let damaged = |e| Error::Data(format!("{} is not a recoflow manifest: {e}", file.location));
        let Manifest::<serde_json::Value> { format, version, .. } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if !format.starts_with("recoflow-") || version != VERSION {
            let message = format!("{folder} is `{format}` version {version}, and this release reads version {VERSION}");
            return Err(Error::Data(message));
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    /// The parts whose names start with `prefix`.
    pub fn inputs(&self, folder: &Location, prefix: &str) -> Result<Vec<Input>> {
        let input = |name: &String| {
            let inside = !name.starts_with('/') && !name.split('/').any(|part| part == "..");
            let file = if inside { folder.join(name).file()? } else { None };
            file.ok_or_else(|| Error::Data(format!("{folder} is incomplete: {name} is missing")))
        };
        self.parts.iter().filter(|name| name.starts_with(prefix)).map(input).collect()
    }
}

pub(super) fn is_unique_part(file: &Location) -> bool {
    file.to_string().rsplit('/').next().is_some_and(|name| name.starts_with("part-") && name.contains(RUN))
}

/// Where the workers of one run put their parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draft {
    pub folder: Location,
    run: String,
}

impl Draft {
    /// The name of a worker's part, below the folder. `table` is empty or ends in a slash.
    pub fn name(&self, table: &str, worker: usize, extension: &str) -> String {
        format!("{table}part-{worker:03}{}.{extension}", self.run)
    }

    pub fn part(&self, table: &str, worker: usize, extension: &str) -> Location {
        self.folder.join(&self.name(table, worker, extension))
    }
}

/// An output in the making. Dropping it removes what was written.
pub struct Output {
    target: Location,
    draft: Draft,
    /// The manifest's name, if the output is a folder.
    manifest: Option<&'static str>,
    /// Held while the draft is in use, which tells it from the drafts of killed runs.
    _lock: Option<File>,
    finished: bool,
}

impl Output {
    pub fn file(target: &Location) -> Result<Output> {
        if matches!(target, Location::Disk(path) if path.is_dir()) {
            return Err(Error::Settings(format!("{target} is a folder; choose another name for the output")));
        }
        Output::begin(target, None)
    }

    pub fn folder(target: &Location, manifest: &'static str) -> Result<Output> {
        replaceable(target, manifest, &[])?;
        Output::begin(target, Some(manifest))
    }

    fn begin(target: &Location, manifest: Option<&'static str>) -> Result<Output> {
        let token = format!("{:012x}", fastrand::u64(..1 << 48));
        let (target, folder, run, lock) = match target {
            Location::S3(_) if manifest.is_some() => (target.clone(), target.clone(), format!("{RUN}{token}"), None),
            Location::S3(_) => (target.clone(), format!("{target}{DRAFT}{token}").into(), String::new(), None),
            Location::Disk(path) => {
                // Writing through a link leaves the link in place.
                let path =
                    fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(Error::writing(target))?;
                if fs::metadata(&path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
                    return Err(Error::Settings(format!("{target} is not a file or a folder")));
                }
                let (folder, lock) = draft_beside(&path, &token).map_err(Error::writing(target))?;
                (Location::Disk(path), Location::Disk(folder), String::new(), Some(lock))
            }
        };
        Ok(Output { target, draft: Draft { folder, run }, manifest, _lock: lock, finished: false })
    }

    /// Deletes a finished folder, if there is one. Anything else of that name is left alone.
    pub fn remove(target: &Location, manifest: &str) -> Result<()> {
        let (Some(file), Ok(parts)) = (target.join(manifest).file()?, replaceable(target, manifest, &[])) else {
            return Ok(());
        };
        file.location.delete()?;
        match target {
            Location::Disk(folder) => fs::remove_dir_all(folder).map_err(Error::writing(target)),
            Location::S3(_) => parts.iter().try_for_each(|part| part.location.delete()),
        }
    }

    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    /// Makes `part`, a finished file of the draft, the output.
    pub fn finish_file(self, part: &Location) -> Result<()> {
        let moved = match (part, &self.target) {
            (Location::Disk(part), Location::Disk(target)) => {
                fs::rename(part, target).and_then(|()| sync_parent(target))
            }
            _ => {
                let input = part.file()?.ok_or_else(|| Error::Data(format!("{part} is missing")))?;
                let mut sink = self.target.create()?;
                io::copy(&mut input.reader(0..input.size)?, &mut sink).and_then(|_| sink.finish())
            }
        };
        moved.map_err(Error::writing(&self.target))
    }

    /// Writes the manifest, once all of `parts` are there, and makes the draft the output.
    pub fn finish_folder(mut self, kind: &str, parts: Vec<String>, details: impl Serialize) -> Result<()> {
        let name = self.manifest.unwrap_or(MANIFEST);
        let manifest = Manifest { format: format!("recoflow-{kind}"), version: VERSION, parts, details };
        if let Some(part) =
            manifest.parts.iter().find(|part| !matches!(self.draft.folder.join(part).file(), Ok(Some(_))))
        {
            return Err(Error::Data(format!("{part} never reached {}: is it shared by all workers?", self.target)));
        }
        let earlier =
            replaceable(&self.target, name, if self.draft.folder == self.target { &manifest.parts } else { &[] })?;
        let json = serde_json::to_vec_pretty(&manifest).map_err(Error::writing(&self.target))?;
        self.draft.folder.join(name).write(&json)?;
        if let (Location::Disk(draft), Location::Disk(target)) = (&self.draft.folder, &self.target) {
            let mut folders = manifest.parts.iter().map(|part| draft.join(part)).chain([draft.join(name)]);
            let swapped = folders.try_for_each(|file| sync_parent(&file)).and_then(|()| swap(draft, target));
            return swapped.and_then(|()| sync_parent(target)).map_err(Error::writing(&self.target));
        }
        self.finished = true;
        let stale = |file: &&Input| !manifest.parts.contains(&file.location.below(&self.target));
        earlier.iter().filter(stale).try_for_each(|file| file.location.delete())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // A draft that cannot be removed now is harmless, and the next run tries again.
        match &self.draft.folder {
            Location::Disk(draft) => drop(fs::remove_dir_all(draft)),
            folder if !self.finished => {
                let files = folder.files(usize::MAX).unwrap_or_default().into_iter().map(|file| file.location);
                files.filter(|file| file.to_string().contains(&self.draft.run)).for_each(|file| drop(file.delete()));
            }
            Location::S3(_) => {}
        }
    }
}

/// The parts in a folder that holds nothing but an earlier output, and these `new` parts.
fn replaceable(target: &Location, manifest: &str, new: &[String]) -> Result<Vec<Input>> {
    let refusal = |what: &str| {
        Error::Settings(format!("refusing to replace {target}: {what} is no part of an earlier output of this kind"))
    };
    if target.file()?.is_some() {
        return Err(refusal("that file"));
    }
    let listed = Manifest::<serde_json::Value>::read(target, manifest).map_err(|_| refusal(manifest))?;
    let mut files = target.files(usize::MAX)?;
    files.retain(|file| ![manifest, ".DS_Store"].contains(&file.location.below(target).as_str()));
    let is_ours =
        |name: &String| new.contains(name) || listed.as_ref().is_some_and(|listed| listed.parts.contains(name));
    let mut names = files.iter().filter(|file| !is_unique_part(&file.location)).map(|file| file.location.below(target));
    names.find(|name| !is_ours(name)).map_or(Ok(()), |name| Err(refusal(&name)))?;
    Ok(files)
}

fn draft_beside(target: &Path, token: &str) -> io::Result<(PathBuf, File)> {
    let parent = target.parent().ok_or_else(|| io::Error::other("it is the root folder"))?;
    fs::create_dir_all(parent)?;
    for entry in fs::read_dir(parent)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT))
    {
        // A new draft is unlocked for an instant, hence the age.
        let old = entry
            .metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 5));
        if old && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let draft = parent.join(format!("{DRAFT}{token}"));
    fs::create_dir(&draft)?;
    let lock = File::open(&draft)?;
    // Where folders cannot be locked, no run can take the lock above either.
    let _ = lock.try_lock();
    Ok((draft, lock))
}

/// Puts `draft` at `target`, and whatever was there at `draft`.
fn swap(draft: &Path, target: &Path) -> io::Result<()> {
    if !target.exists() {
        return fs::rename(draft, target);
    }
    match renameat_with(CWD, draft, CWD, target, RenameFlags::EXCHANGE) {
        // Network file systems cannot exchange, so there the target is absent for an instant.
        Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOTSUP) => {
            let aside = draft.with_added_extension("old");
            fs::rename(target, &aside)?;
            fs::rename(draft, target)?;
            fs::rename(aside, draft)
        }
        other => Ok(other?),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
