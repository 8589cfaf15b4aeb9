//! S3-compatible storage, behind blocking calls. Keys, region and endpoint come from the usual `AWS_` variables.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};

use super::{Input, Location, runtime};
use crate::lock;

/// With the service's limit of 10,000 parts, this allows files of 320 GB.
const PART_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub(super) bucket: String,
    pub(super) key: String,
}

impl Object {
    pub(super) fn parse(url: &str) -> Option<Object> {
        let rest = url.strip_prefix("s3://").or_else(|| url.strip_prefix("s3a://"))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Some(Object { bucket: bucket.to_owned(), key: key.trim_matches('/').to_owned() })
    }

    fn open(&self) -> io::Result<(Arc<AmazonS3>, Path)> {
        static BUCKETS: Mutex<BTreeMap<String, Arc<AmazonS3>>> = Mutex::new(BTreeMap::new());
        let mut buckets = lock(&BUCKETS);
        if !buckets.contains_key(&self.bucket) {
            buckets.insert(self.bucket.clone(), Arc::new(connect(&self.bucket)?));
        }
        Ok((buckets[&self.bucket].clone(), Path::parse(&self.key).map_err(io::Error::other)?))
    }

    fn input(&self, found: ObjectMeta) -> Input {
        let location = Location::S3(Object { bucket: self.bucket.clone(), key: found.location.to_string() });
        let modified = found.last_modified.timestamp();
        Input { location, size: found.size, identity: found.e_tag.unwrap_or_default(), modified }
    }

    pub(super) fn head(&self) -> io::Result<Option<Input>> {
        let (store, path) = self.open()?;
        if self.key.is_empty() {
            return Ok(None);
        }
        match runtime()?.block_on(store.head(&path)) {
            Ok(found) => Ok(Some(self.input(found))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(other) => Err(other.into()),
        }
    }

    pub(super) fn list(&self) -> io::Result<Vec<Input>> {
        let (store, path) = self.open()?;
        Ok(runtime()?.block_on(store.list(Some(&path)).map_ok(|found| self.input(found)).try_collect())?)
    }

    /// Fails if the object no longer has this `e_tag`.
    pub(super) fn get(&self, range: Range<u64>, e_tag: &str) -> io::Result<Bytes> {
        let (store, path) = self.open()?;
        let options =
            GetOptions::new().with_range(Some(range)).with_if_match(Some(e_tag).filter(|tag| !tag.is_empty()));
        match runtime()?.block_on(async { store.get_opts(&path, options).await?.bytes().await }) {
            Err(object_store::Error::Precondition { .. }) => Err(super::input::changed()),
            other => Ok(other?),
        }
    }

    pub(super) fn delete(&self) -> io::Result<()> {
        let (store, path) = self.open()?;
        Ok(runtime()?.block_on(store.delete(&path))?)
    }

    pub(super) fn upload(&self) -> io::Result<Upload> {
        let (store, path) = self.open()?;
        let upload = runtime()?.block_on(store.put_multipart(&path))?;
        Ok(Upload(Some(WriteMultipart::new_with_chunk_size(upload, PART_BYTES))))
    }
}

fn connect(bucket: &str) -> io::Result<AmazonS3> {
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let ways_in = [
        Setting::AccessKeyId,
        Setting::WebIdentityTokenFile,
        Setting::ContainerCredentialsRelativeUri,
        Setting::ContainerCredentialsFullUri,
        Setting::MetadataEndpoint,
    ];
    // With none of these the client would wait on a metadata address that most hosts do not have.
    let unsigned = builder.get_config_value(&Setting::SkipSignature).is_some_and(|value| value == "true");
    if !unsigned && ways_in.iter().all(|key| builder.get_config_value(key).is_none()) {
        return Err(io::Error::other("no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }
    // Whoever spells out an http:// endpoint means it; the default endpoint is https.
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
    let _inside = runtime()?.enter();
    Ok(builder.with_allow_http(true).with_retry(retry).build()?)
}

/// An object that appears, whole, when it is finished, and is abandoned otherwise.
pub(super) struct Upload(Option<WriteMultipart>);

impl Upload {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(parts) = &mut self.0 else { return Ok(()) };
        runtime()?.block_on(async {
            parts.wait_for_capacity(2).await?;
            parts.write(bytes);
            Ok(())
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        if let Some(parts) = self.0.take() {
            runtime()?.block_on(parts.finish())?;
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(parts), Ok(runtime)) = (self.0.take(), runtime()) {
            // The error that led here is the one to report.
            let _ = runtime.block_on(parts.abort());
        }
    }
}
