//! Input files, pinned to what they held when the job began.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::location::on_disk;
use super::{Location, MANIFEST, Manifest};
use crate::{Error, Result};

/// Where recoflow keeps its own files by default, which are no part of a log.
pub const DATA_FOLDER: &str = "recoflow-data";

const S3_BLOCK: u64 = 8 << 20;

/// Files that lie beside tables in a folder, and are never tables themselves.
const NOT_TABLES: [&str; 8] = ["md", "toml", "crc", "html", "pdf", "png", "lock", "tmp"];

/// A file. Only its first `size` bytes are ever read, so a log may grow meanwhile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub location: Location,
    pub size: u64,
    /// Changes when the file is replaced: an inode number, or an ETag.
    pub identity: String,
    pub modified: i64,
}

pub(super) fn changed() -> io::Error {
    io::Error::other("the input changed after the job began")
}

impl Input {
    /// Whether the two are one file, whatever their names.
    pub fn is_same_file(&self, other: &Input) -> bool {
        (&self.identity, self.size, self.modified) == (&other.identity, other.size, other.modified)
    }

    /// When the file's inode last changed, as of now, in seconds and nanoseconds. Every write moves this, and unlike
    /// `modified` no program can set it back. In S3 there is none, since the ETag changes with every write.
    pub fn inode_changed(&self) -> Option<(i64, i64)> {
        let Location::Disk(path) = &self.location else { return None };
        std::fs::metadata(path).ok().map(|found| (found.ctime(), found.ctime_nsec()))
    }

    pub fn reader(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let Location::Disk(path) = &self.location else {
            return Ok(Box::new(Download { input: self.clone(), range, block: Bytes::new() }));
        };
        let open = || {
            let mut file = File::open(path)?;
            let now = on_disk(path.clone(), &file.metadata()?);
            let rewritten = now.size == self.size && now.modified != self.modified;
            if now.identity != self.identity || now.size < self.size || rewritten {
                return Err(changed());
            }
            file.seek(SeekFrom::Start(range.start))?;
            Ok(Exactly(file.take(range.end - range.start)))
        };
        Ok(Box::new(open().map_err(Error::reading(&self.location))?))
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.min(self.size).saturating_sub(range.start) as usize];
        self.reader(range)?.read_exact(&mut bytes).map_err(Error::reading(&self.location))?;
        Ok(bytes)
    }
}

/// Fails if a file is cut short while it is read, as log rotation may do.
struct Exactly(io::Take<File>);

impl Read for Exactly {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.0.read(into)? {
            0 if self.0.limit() > 0 && !into.is_empty() => Err(changed()),
            count => Ok(count),
        }
    }
}

struct Download {
    input: Input,
    range: Range<u64>,
    block: Bytes,
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if let Location::S3(object) = &self.input.location
            && self.block.is_empty()
            && !self.range.is_empty()
        {
            let end = self.range.end.min(self.range.start + S3_BLOCK);
            self.block = object.get(self.range.start..end, &self.input.identity)?;
            self.range.start = end;
        }
        (&mut self.block).reader().read(into)
    }
}

/// The files that a path, folder or glob stands for, by name. Finding none is an error.
pub fn find(path: &str) -> Result<Vec<Input>> {
    let location = Location::from(path);
    if let Some(file) = location.file()? {
        return Ok(vec![file]);
    }
    let mut files = tables_in(&location)?;
    if let (true, Some(wildcard)) = (files.is_empty(), path.find(['*', '?', '[', '{'])) {
        let (folder, pattern) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let (folder, pattern) =
            (Location::from(if folder.is_empty() { "." } else { folder }), pattern.trim_end_matches('/'));
        let glob = globset::GlobBuilder::new(pattern).literal_separator(true).build();
        let glob = glob.map_err(|e| Error::Settings(e.to_string()))?.compile_matcher();
        let names_files = pattern.rsplit('/').next().is_some_and(|last| last.contains('.') && !pattern.contains("**"));
        files = folder.files(if names_files { pattern.split('/').count() } else { usize::MAX })?;
        files.retain(|file| {
            let name = file.location.below(&folder);
            // A glob may name folders, such as `day=2024-*`.
            let inside = |(slash, _)| glob.is_match(&name[..slash]) && is_table(file, &name[slash + 1..]);
            !name.split('/').any(is_hidden) && (glob.is_match(&name) || name.match_indices('/').any(inside))
        });
    }
    if files.is_empty() {
        return Err(Error::Data(format!("no file found at {path}")));
    }
    Ok(files)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$") || name == "_SUCCESS" || name == MANIFEST || name == DATA_FOLDER
}

/// Hadoop's convention: names that start with an underscore are bookkeeping, unless they name a partition.
fn is_table(file: &Input, name: &str) -> bool {
    !name.split('/').any(|part| is_hidden(part) || (part.starts_with('_') && !part.contains('=')))
        && !NOT_TABLES.contains(&file.location.extension().as_str())
}

fn tables_in(folder: &Location) -> Result<Vec<Input>> {
    if let Some(manifest) = Manifest::<serde_json::Value>::read(folder, MANIFEST)? {
        // A folder of several tables may say which one it stands for.
        return match (manifest.format.as_str(), manifest.details["table"].as_str()) {
            ("recoflow-table", _) => manifest.inputs(folder, ""),
            (_, Some(table)) => manifest.inputs(folder, table),
            (format, None) => Err(Error::Data(format!("{folder} is a {format}, not a table"))),
        };
    }
    let mut files = folder.files(usize::MAX)?;
    files.retain(|file| is_table(file, &file.location.below(folder)));
    if files.iter().any(|file| super::output::is_unique_part(&file.location)) {
        return Err(Error::Data(format!("{folder} is an output that was never finished")));
    }
    Ok(files)
}
