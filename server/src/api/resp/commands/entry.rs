//! `ENTRY key [name value]...`, which takes the parameters of HTTP's read of a key, and gives its JSON.

use super::Context;
use crate::api::parameters::Common;
use crate::api::resp::fault::{Fault, Outcome};
use crate::error::internal;

pub async fn read(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    if arguments.len().is_multiple_of(2) {
        return Err(Fault::syntax("ENTRY key [name value]..., as in ENTRY key SPANS 10m,1h"));
    }
    let text = |index| String::from_utf8_lossy(arguments.at(index));
    let pair = |index| (text(index).to_ascii_lowercase(), text(index + 1).into_owned());
    let Some(target) = keyspace.target(arguments.at(0))? else {
        reply.string_or_nil(None::<&str>);
        return Ok(());
    };
    let parameters = (1..arguments.len()).step_by(2).map(pair).collect();
    let Common { options, spans } = Common::finish(parameters, target)?;
    let found = keyspace.find(arguments.at(0), options).await?;
    let json =
        found.as_ref().and_then(|found| found.json(&spans)).map(|it| serde_json::to_string(&it));
    reply.string_or_nil(json.transpose().map_err(internal)?.as_deref());
    Ok(())
}
