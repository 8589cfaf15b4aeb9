//! The name of a file or folder, on disk or in S3, and what can be done with either.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Input;
use super::s3::{self, Object};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Location {
    Disk(PathBuf),
    S3(Object),
}

impl From<&str> for Location {
    fn from(text: &str) -> Self {
        Object::parse(text).map_or_else(|| Location::Disk(Path::new(text).components().collect()), Location::S3)
    }
}

impl From<String> for Location {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Location::Disk(path) => path.display().fmt(f),
            Location::S3(object) => write!(f, "s3://{}/{}", object.bucket, object.key),
        }
    }
}

impl Location {
    pub fn join(&self, name: &str) -> Location {
        match self {
            Location::Disk(path) => Location::Disk(path.join(name)),
            Location::S3(_) => format!("{}/{name}", self.to_string().trim_end_matches('/')).into(),
        }
    }

    /// The same place, for a process with another working folder.
    pub fn absolute(&self) -> Location {
        match self {
            Location::Disk(path) => Location::Disk(std::path::absolute(path).unwrap_or_else(|_| path.clone())),
            Location::S3(_) => self.clone(),
        }
    }

    /// The path below `folder`, with slashes.
    pub fn below(&self, folder: &Location) -> String {
        let (full, folder) = (self.to_string(), folder.to_string());
        full.strip_prefix(&folder).unwrap_or(&full).trim_start_matches('/').to_owned()
    }

    /// The ending that names the format, in lower case: `csv` for `a.CSV.gz`.
    pub fn extension(&self) -> String {
        let name = self.to_string().to_lowercase();
        let name = [".gz", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
        Path::new(name).extension().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The file of this name, if there is one.
    pub fn file(&self) -> Result<Option<Input>> {
        match self {
            Location::S3(object) => object.head(),
            Location::Disk(path) => match fs::metadata(path) {
                Ok(found) if found.is_dir() => Ok(None),
                Ok(found) if found.is_file() => Ok(Some(on_disk(path.clone(), &found))),
                Ok(_) => Err(io::Error::other("it is a pipe or a device; save it to a file first")),
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
                Err(e) => Err(e),
            },
        }
        .map_err(Error::reading(self))
    }

    /// The files in this folder and up to `depth` levels below it, by name. None if it does not exist.
    pub fn files(&self, depth: usize) -> Result<Vec<Input>> {
        let mut files = match self {
            Location::S3(object) => object.list().map_err(Error::reading(self))?,
            Location::Disk(path) if !path.is_dir() => Vec::new(),
            Location::Disk(path) => {
                let mut files = Vec::new();
                for entry in walkdir::WalkDir::new(path).follow_links(true).max_depth(depth) {
                    let entry = entry.map_err(Error::reading(self))?;
                    if entry.file_type().is_file() {
                        let found = entry.metadata().map_err(Error::reading(self))?;
                        files.push(on_disk(entry.into_path(), &found));
                    }
                }
                files
            }
        };
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// Starts a file. It is complete, and durable, once [`Sink::finish`] has returned.
    pub fn create(&self) -> Result<Sink> {
        let target = match self {
            Location::S3(object) => object.upload().map(Target::S3),
            Location::Disk(path) => fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| File::create(path))
                .map(|file| Target::Disk(BufWriter::with_capacity(1 << 18, file))),
        };
        Ok(Sink { target: target.map_err(Error::writing(self))?, unsent: 0..0 })
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut sink = self.create()?;
        sink.write_all(bytes).and_then(|()| sink.finish()).map_err(Error::writing(self))
    }

    pub fn delete(&self) -> Result<()> {
        match self {
            Location::Disk(path) => fs::remove_file(path),
            Location::S3(object) => object.delete(),
        }
        .map_err(Error::writing(self))
    }
}

pub(super) fn on_disk(path: PathBuf, found: &fs::Metadata) -> Input {
    let modified = found.mtime().wrapping_mul(1_000_000_000).wrapping_add(found.mtime_nsec());
    Input { location: Location::Disk(path), size: found.len(), identity: found.ino().to_string(), modified }
}

/// Has the disk start on some bytes now, so that little is left to wait for at the end. On Linux this advice does that.
fn start_writeback(_file: &File, _bytes: &std::ops::Range<u64>) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(
        _file,
        _bytes.start,
        std::num::NonZero::new(_bytes.end - _bytes.start),
        rustix::fs::Advice::DontNeed,
    );
}

/// A file being written.
pub struct Sink {
    target: Target,
    /// The bytes that the disk has not yet been asked to take.
    unsent: std::ops::Range<u64>,
}

enum Target {
    Disk(BufWriter<File>),
    S3(s3::Upload),
}

impl Sink {
    pub fn finish(self) -> io::Result<()> {
        match self.target {
            Target::Disk(file) => file.into_inner()?.sync_all(),
            Target::S3(upload) => upload.finish(),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.target {
            Target::Disk(file) => {
                self.unsent.end += bytes.len() as u64;
                file.write_all(bytes)?;
                if self.unsent.end - self.unsent.start > 1 << 20 {
                    start_writeback(file.get_ref(), &self.unsent);
                    self.unsent.start = self.unsent.end;
                }
                Ok(bytes.len())
            }
            Target::S3(upload) => upload.write(bytes).map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
