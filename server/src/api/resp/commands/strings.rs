//! The commands that take a key's value as a whole.

use super::Context;
use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::number;
use crate::api::resp::keyspace::Value;
use crate::api::resp::reply::Reply;

/// The most that comes before and after a string: `$`, its length, and two line ends.
const FRAMING_BYTES: usize = 16;

pub async fn get_many(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    reply.array(arguments.len());
    let values = keyspace.values(arguments).await?;
    let bytes: usize = values.iter().flatten().map(|value| value.json.len()).sum();
    reply.reserve(bytes + values.len() * FRAMING_BYTES);
    values.into_iter().for_each(|value| write(value, reply));
    Ok(())
}

pub async fn length(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    reply.integer(keyspace.value(arguments.at(0), None).await?.map_or(0, |it| it.text().len()));
    Ok(())
}

/// Both ends are inclusive, and count from the last byte if they are negative.
pub async fn range(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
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
