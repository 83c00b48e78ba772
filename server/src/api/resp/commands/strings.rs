//! The commands that take a key's value as a whole.

use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::{Arguments, number};
use crate::api::resp::keyspace::{Keyspace, Value};
use crate::api::resp::reply::Reply;

/// The most that comes before and after a string: `$`, its length, and two line ends.
const FRAMING_BYTES: usize = 16;

pub async fn get_many(
    keyspace: &mut Keyspace,
    keys: Arguments<'_>,
    reply: &mut Reply<'_>,
) -> Outcome {
    reply.array(keys.len());
    let values = keyspace.values(keys).await?;
    let bytes: usize = values.iter().flatten().map(|value| value.json.len()).sum();
    reply.reserve(bytes + values.len() * FRAMING_BYTES);
    values.into_iter().for_each(|value| write(value, reply));
    Ok(())
}

pub async fn length(keyspace: &mut Keyspace, key: &[u8], reply: &mut Reply<'_>) -> Outcome {
    reply.integer(keyspace.value(key, None).await?.map_or(0, |value| value.text().len()));
    Ok(())
}

/// Both ends are inclusive, and count from the last byte if they are negative.
pub async fn range(
    keyspace: &mut Keyspace,
    arguments: Arguments<'_>,
    reply: &mut Reply<'_>,
) -> Outcome {
    let (Some(start), Some(end)) = (number::<i64>(arguments.at(1)), number::<i64>(arguments.at(2)))
    else {
        return Err(Fault::syntax("GETRANGE key start end"));
    };
    let value = keyspace.value(arguments.at(0), None).await?;
    let text = value.as_ref().map(Value::text).unwrap_or_default();
    let place = |at: i64| if at < 0 { (at + text.len() as i64).max(0) } else { at } as usize;
    let end =
        if end < start && start < 0 { 0 } else { text.len().min(place(end).saturating_add(1)) };
    reply.string(text.as_bytes().get(place(start)..end).unwrap_or_default());
    Ok(())
}

pub fn write(value: Option<Value>, reply: &mut Reply) {
    reply.string_or_nil(value.as_ref().map(Value::text).as_deref());
}
