//! The store in a local folder, on LMDB: durable, and shared by any number of processes on one host.

use std::ops::Bound;
use std::path::{Path, PathBuf};

use heed::types::{Bytes, Str};
use heed::{CommitOrAbort, Database, Env, EnvOpenOptions, RoTxn, RwTxn, WithoutTls};
use recoflow_data::{Ids, hash_id};

use crate::{Error, Key, Result, Store};

/// Address space, and so the limit of the store's size. The file grows only as it is filled.
const MAP_BYTES: usize = 1 << 40;

const FORMAT: (Key<'static>, &str) = (Key { scope: "", name: "format" }, "1");

/// Keys that one transaction of a clean-up looks at, so that other writers get their turn.
const DELETE_STEP: usize = 100_000;

pub struct EmbeddedStore {
    folder: PathBuf,
    env: Env<WithoutTls>,
    table: Database<'static, Bytes, Str>,
}

/// The scope, the name's hash, and the name. Lists are made in hash order, so they fill one page after another.
fn stored(key: Key<'_>) -> Vec<u8> {
    [key.scope.as_bytes(), &[0], &hash_id(key.name).to_be_bytes(), key.name.as_bytes()].concat()
}

impl EmbeddedStore {
    pub fn open(folder: &Path) -> Result<EmbeddedStore> {
        let open = || {
            std::fs::create_dir_all(folder)?;
            #[allow(unsafe_code)]
            // SAFETY: The mapped file must change only through LMDB. The folder is the store's own, locking is left on,
            // and heed refuses to open one environment twice in a process.
            let env = unsafe { EnvOpenOptions::new().read_txn_without_tls().map_size(MAP_BYTES).open(folder) }?;
            // A reader that was killed would keep old pages from being used again.
            env.clear_stale_readers()?;
            let table = env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
                opener.open_database(txn, None).map(CommitOrAbort::<_, ()>::Commit)
            })?;
            let table = table.unwrap_commit().ok_or(heed::Error::Mdb(heed::MdbError::NotFound))?;
            Ok(EmbeddedStore { folder: folder.to_owned(), env, table })
        };
        let store = open().map_err(|cause| failure(folder, cause))?;
        match store.get(FORMAT.0)? {
            None => drop(store.compare_and_set(FORMAT.0, None, FORMAT.1)?),
            Some(format) if format == FORMAT.1 => {}
            Some(format) => {
                return Err(Error::Unreadable(format!(
                    "{} has format {format}, which is newer than this release",
                    store.describe()
                )));
            }
        }
        Ok(store)
    }

    fn read<T>(&self, read: impl FnOnce(&RoTxn<'_>) -> heed::Result<T>) -> Result<T> {
        self.env.read_txn().and_then(|txn| read(&txn)).map_err(|cause| failure(&self.folder, cause))
    }

    fn write<T>(&self, write: impl FnOnce(&mut RwTxn<'_>) -> heed::Result<T>) -> Result<T> {
        let commit = |mut txn: RwTxn<'_>| write(&mut txn).and_then(|result| txn.commit().map(|()| result));
        self.env.write_txn().and_then(commit).map_err(|cause| failure(&self.folder, cause))
    }
}

fn describe(folder: &Path) -> String {
    format!("the embedded store in {}", folder.display())
}

fn failure(folder: &Path, cause: heed::Error) -> Error {
    // LMDB reports a write that was cut short as EIO.
    let hint =
        if matches!(&cause, heed::Error::Io(e) if e.raw_os_error() == Some(5)) { "; is the disk full?" } else { "" };
    Error::Store { store: describe(folder), cause: format!("{cause}{hint}") }
}

impl Store for EmbeddedStore {
    fn describe(&self) -> String {
        describe(&self.folder)
    }

    fn get(&self, key: Key<'_>) -> Result<Option<String>> {
        self.read(|txn| Ok(self.table.get(txn, &stored(key))?.map(str::to_owned)))
    }

    fn put(&self, scope: &str, names: &Ids, values: &Ids) -> Result<()> {
        let mut entries = names.iter().zip(values.iter());
        self.write(|txn| entries.try_for_each(|(name, value)| self.table.put(txn, &stored(Key { scope, name }), value)))
    }

    fn count(&self, scope: &str, names: &Ids) -> Result<usize> {
        let table = self.table.lazily_decode_data();
        self.read(|txn| {
            names.iter().map(|name| Ok(usize::from(table.get(txn, &stored(Key { scope, name }))?.is_some()))).sum()
        })
    }

    fn compare_and_set(&self, key: Key<'_>, expected: Option<&str>, value: &str) -> Result<bool> {
        self.write(|txn| {
            let holds = self.table.get(txn, &stored(key))? == expected;
            if holds { self.table.put(txn, &stored(key), value).map(|()| true) } else { Ok(false) }
        })
    }

    fn delete_where(&self, start: &str, doomed: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        let mut from = Bound::Included(start.as_bytes().to_vec());
        loop {
            let keys: Vec<Vec<u8>> = self.read(|txn| {
                let entries = self
                    .table
                    .lazily_decode_data()
                    .range(txn, &(from.as_ref().map(Vec::as_slice), Bound::Unbounded))?;
                let keys = entries.map(|entry| entry.map(|(key, _)| key.to_vec())).take(DELETE_STEP);
                keys.take_while(|key| !key.as_ref().is_ok_and(|key| !key.starts_with(start.as_bytes()))).collect()
            })?;
            let Some(last) = keys.last() else { return Ok(()) };
            let mut dead = keys.iter().filter(|key| doomed(&key[start.len()..]));
            self.write(|txn| dead.try_for_each(|key| self.table.delete(txn, key).map(drop)))?;
            from = Bound::Excluded(last.clone());
        }
    }
}
