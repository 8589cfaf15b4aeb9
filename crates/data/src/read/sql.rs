//! A PostgreSQL or MySQL query, streamed as CSV. Values come in the servers' text form, so any column type will do.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, Column, ColumnIndex, Connection, Database, Decode, Executor, MySql, Postgres, Row, TypeInfo,
};

use super::Source;
use crate::storage::runtime;
use crate::write::text::csv_field;
use crate::{Error, Result};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);

type Block = io::Result<Vec<u8>>;

fn url(source: &Source) -> Result<url::Url> {
    let given = source.database.as_deref().ok_or_else(|| Error::Settings("`query` needs a `database`".into()))?;
    let text = super::secret(given, "database")?;
    url::Url::parse(&text).map_err(|e| Error::Settings(format!("`database` is not a URL: {e}")))
}

/// The database, without its user and password.
pub(super) fn name(source: &Source) -> String {
    let shown = |url: url::Url| {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        // An unescaped slash in a password ends the host early, and leaves the rest in the path.
        (!url[url::Position::BeforePath..].contains('@'))
            .then(|| format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path()))
    };
    url(source).ok().and_then(shown).unwrap_or_else(|| "the database".into())
}

pub(super) fn query(source: &Source) -> Result<Box<dyn Read + Send>> {
    let (url, query) = (url(source)?, source.query.clone().unwrap_or_default());
    let is_postgres = match url.scheme() {
        "postgres" | "postgresql" => true,
        "mysql" | "mariadb" => false,
        _ => return Err(Error::Settings("`database` must start with postgres:// or mysql://".into())),
    };
    let runtime = runtime().map_err(Error::reading(name(source)))?;
    let (send, blocks) = sync_channel(4);
    std::thread::spawn(move || {
        let outcome = match is_postgres {
            true => runtime.block_on(stream::<Postgres>(url.as_str(), query, &send)),
            false => runtime.block_on(stream::<MySql>(url.as_str(), query, &send)),
        };
        // The empty block marks the end, so that a thread that died cannot pass for a short result.
        let _ = send.send(outcome.map(|()| Vec::new()).map_err(io::Error::other));
    });
    Ok(Box::new(Answer { blocks, block: Cursor::default(), ended: false }))
}

async fn stream<Db: Database>(url: &str, query: String, send: &SyncSender<Block>) -> sqlx::Result<()>
where
    for<'c> &'c mut Db::Connection: Executor<'c, Database = Db>,
    for<'r> &'r [u8]: Decode<'r, Db>,
    for<'r> &'r str: Decode<'r, Db>,
    usize: ColumnIndex<Db::Row>,
{
    let connecting = tokio::time::timeout(CONNECT_LIMIT, Db::Connection::connect(url)).await;
    let mut connection = connecting.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
    sqlx::raw_sql("START TRANSACTION READ ONLY").execute(&mut connection).await?;
    let mut rows = sqlx::raw_sql(AssertSqlSafe(query)).fetch(&mut connection);
    let (mut block, mut in_utc) = (Vec::new(), Vec::new());
    let end_field = |block: &mut Vec<u8>, i: usize, count: usize| block.push(if i + 1 == count { b'\n' } else { b',' });
    while let Some(row) = rows.try_next().await? {
        if in_utc.is_empty() {
            for (i, column) in row.columns().iter().enumerate() {
                // MySQL spells a TIMESTAMP in the session's zone, which the client sets to UTC, and does not say so.
                in_utc.push(Db::NAME == MySql::NAME && column.type_info().name() == "TIMESTAMP");
                csv_field(&mut block, column.name().as_bytes());
                end_field(&mut block, i, row.len());
            }
        }
        for (i, &in_utc) in in_utc.iter().enumerate() {
            let text = row.try_get_unchecked::<Option<&str>, _>(i).map(|text| text.map(str::as_bytes));
            if let Some(value) = text.or_else(|_| row.try_get_unchecked::<Option<&[u8]>, _>(i))? {
                csv_field(&mut block, value);
                block.extend(in_utc.then_some(b'Z'));
            }
            end_field(&mut block, i, row.len());
        }
        if block.len() > 1 << 16 && send.send(Ok(std::mem::take(&mut block))).is_err() {
            return Ok(());
        }
    }
    if !block.is_empty() {
        let _ = send.send(Ok(block));
    }
    Ok(())
}

struct Answer {
    blocks: Receiver<Block>,
    block: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for Answer {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.block.position() == self.block.get_ref().len() as u64 {
            self.block = Cursor::new(self.blocks.recv().map_err(|_| io::Error::other("the query broke off"))??);
            self.ended = self.block.get_ref().is_empty();
        }
        self.block.read(into)
    }
}
