//! Operations as Redis commands, and back.

use redis::{Cmd, ParsingError, Value, from_redis_value};

use crate::op::millis;
use crate::{Entry, EntryId, Key, Op, Reply, TemplateKind};

/// Keys in one command. The server serves others between commands.
pub(super) const COMMAND_KEYS: usize = 200;

/// The one field of a stream's entries.
const FIELD: &str = "v";

/// The arguments are whether a value is expected, that value, and then commands, each after its number of words.
const GUARDED: &str = "if redis.call('GET', KEYS[1]) ~= (ARGV[1] == '1' and ARGV[2]) then return 0 end \
    local i = 3 while i <= #ARGV do local n = tonumber(ARGV[i]) redis.call(unpack(ARGV, i + 1, i + n)) i = i + n + 1 end \
    return 1";

/// The arguments are a command that adds to the key, and its words. Lua unpacks only a few thousand at once.
const REPLACE: &str = "redis.call('UNLINK', KEYS[1]) \
    for i = 2, #ARGV, 1000 do redis.call(ARGV[1], KEYS[1], unpack(ARGV, i, math.min(i + 999, #ARGV))) end";

pub(super) fn replace(key: &Key, items: &[String], kind: TemplateKind) -> Cmd {
    let mut words = redis::cmd("EVAL");
    words.arg(REPLACE).arg(1).arg(key.as_str());
    match kind {
        TemplateKind::List => words.arg("RPUSH").arg(items),
        TemplateKind::SortedSet => words.arg("ZADD").arg(Vec::from_iter((1..=items.len()).rev().zip(items))),
    };
    words
}

/// The command that does several operations of this kind at once, if there is one.
fn plural(op: &Op) -> Option<&'static str> {
    match op {
        Op::Get(_) => Some("MGET"),
        Op::Set { expiry: None, .. } => Some("MSET"),
        Op::Delete(_) => Some("UNLINK"),
        _ => None,
    }
}

/// Splits operations into runs that are one command each. In a cluster, a command keeps to one slot.
pub(super) fn runs(ops: &[Op], is_cluster: bool) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(move |a, b| !is_cluster && plural(a).is_some() && plural(a) == plural(b))
        .flat_map(|run| run.chunks(COMMAND_KEYS))
}

pub(super) fn encode(run: &[Op]) -> Cmd {
    let Some(name) = plural(&run[0]) else { return encode_one(&run[0]) };
    fn value(op: &Op) -> Option<&[u8]> {
        if let Op::Set { value, .. } = op { Some(value) } else { None }
    }
    let bytes: usize = run.iter().map(|op| op.key().as_str().len() + value(op).map_or(0, <[u8]>::len)).sum();
    let mut words = Cmd::with_capacity(1 + 2 * run.len(), name.len() + bytes);
    words.arg(name);
    run.iter().for_each(|op| _ = words.arg(op.key().as_str()).arg(value(op)));
    words
}

fn encode_one(op: &Op) -> Cmd {
    let (mut words, key) = (Cmd::new(), op.key().as_str());
    let most = |count: &usize| (*count).min(i64::MAX as usize);
    match op {
        Op::Get(_) => words.arg("GET").arg(key),
        Op::Set { value, expiry, .. } => {
            words.arg("SET").arg(key).arg(value).arg(expiry.map(|expiry| ("PX", millis(expiry))))
        }
        Op::Delete(_) => words.arg("UNLINK").arg(key),
        Op::Expire(_, expiry) => words.arg("PEXPIRE").arg(key).arg(millis(*expiry)),
        Op::Guarded { expected, then, .. } => {
            words.arg("EVAL").arg(GUARDED).arg(1 + then.len()).arg(key);
            then.iter().for_each(|op| _ = words.arg(op.key().as_str()));
            words.arg(u8::from(expected.is_some())).arg(expected.as_deref().unwrap_or_default());
            for inner in then.iter().map(encode_one) {
                words.arg(inner.args_iter().len());
                for word in inner.args_iter() {
                    if let redis::Arg::Simple(word) = word {
                        words.arg(word);
                    }
                }
            }
            &mut words
        }
        Op::AddMember(_, member) => words.arg("SADD").arg(key).arg(member),
        Op::RemoveMember(_, member) => words.arg("SREM").arg(key).arg(member),
        Op::Members(_) => words.arg("SMEMBERS").arg(key),
        Op::GetField(_, field) => words.arg("HGET").arg(key).arg(field),
        Op::Fields(_) => words.arg("HGETALL").arg(key),
        Op::SetField(_, field, value) => words.arg("HSET").arg(key).arg(field).arg(value),
        Op::DeleteField(_, field) => words.arg("HDEL").arg(key).arg(field),
        Op::Increment(_, field, by) => words.arg("HINCRBY").arg(key).arg(field).arg(by),
        Op::Append { value, cap, .. } => {
            words.arg("XADD").arg(key).arg(cap.map(|cap| ("MAXLEN", most(&cap)))).arg("*").arg(FIELD).arg(value)
        }
        Op::After { id, count, .. } => {
            words.arg("XRANGE").arg(key).arg(id.next().to_string()).arg("+").arg("COUNT").arg(most(count))
        }
        Op::Latest { up_to, count, .. } => {
            words.arg("XREVRANGE").arg(key).arg(up_to.to_string()).arg("-").arg("COUNT").arg(most(count))
        }
        Op::DeleteEntry(_, id) => words.arg("XDEL").arg(key).arg(id.to_string()),
        Op::TrimBefore(_, id) => words.arg("XTRIM").arg(key).arg("MINID").arg(id.to_string()),
        Op::Length(_) => words.arg("XLEN").arg(key),
    };
    words
}

/// Adds a reply for each operation of a run.
pub(super) fn decode(run: &[Op], value: Value, replies: &mut Vec<Reply>) -> Result<(), ParsingError> {
    let list = |value| if let Value::Array(values) = value { values } else { Vec::new() };
    let bytes = |value| if let Value::BulkString(bytes) = value { Some(bytes) } else { None };
    let text = |value| String::from_utf8_lossy(&bytes(value).unwrap_or_default()).into_owned();
    let id = |value| EntryId::parse(&text(value)).ok_or(ParsingError::from("an entry's id is garbled"));
    let reply = |value| bytes(value).map_or(Reply::Nothing, Reply::Bytes);
    let end = replies.len() + run.len();
    match &run[0] {
        Op::Get(_) => replies.extend(list(value).into_iter().map(reply)),
        Op::GetField(..) => replies.push(reply(value)),
        Op::Guarded { .. } => replies.push(Reply::Applied(from_redis_value(value)?)),
        Op::Increment(..) | Op::Length(_) => replies.push(Reply::Number(from_redis_value(value)?)),
        Op::Members(_) => replies.push(Reply::Members(list(value).into_iter().map(text).collect())),
        Op::Fields(_) => {
            let mut flat = list(value).into_iter();
            let fields = std::iter::from_fn(|| Some((text(flat.next()?), bytes(flat.next()?)?)));
            replies.push(Reply::Fields(fields.collect()));
        }
        Op::Append { .. } => replies.push(Reply::Id(id(value)?)),
        Op::After { .. } | Op::Latest { .. } => {
            let entry = |value| {
                let mut parts = list(value);
                let value = parts.pop().and_then(|fields| bytes(list(fields).pop()?)).unwrap_or_default();
                id(parts.pop().unwrap_or(Value::Nil)).map(|id| Entry { id, value })
            };
            replies.push(Reply::Entries(list(value).into_iter().map(entry).collect::<Result<_, _>>()?));
        }
        _ => {}
    }
    replies.resize(end, Reply::Nothing);
    Ok(())
}
