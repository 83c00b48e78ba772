//! Fetches schemas from a registry with Confluent's API, on a thread of their own.
//!
//! Only its word that it lacks an id makes rejects of that id's messages. After any other failure they wait,
//! and it is asked again.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use url::Url;

use crate::access::Access;
use crate::backoff::Backoff;
use crate::endpoint::{Endpoint, cause_of};
use crate::format::{Format, MAX_SCHEMA_BYTES, MAX_SCHEMA_FILES, MessageDecoder, Schema, SchemaId};
use crate::text::{Invalid, Quoted};
use crate::units::Size;

pub const WAIT: Duration = Duration::from_secs(10);
/// A registry's replica may be a moment behind the one that took a schema, so a miss is asked again after these.
const PAUSES_AFTER_A_MISS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// How long an id is taken to be unknown.
const MISSES_LAST: Duration = Duration::from_secs(60);
/// A schema's text is escaped in an answer.
const MAX_ANSWER_BYTES: usize = 4 * MAX_SCHEMA_BYTES;
const SCHEMA_NOT_FOUND: u32 = 40403;

/// `None` if the registry has no such id.
type Answer = Option<Result<Schema, Invalid>>;

pub struct Registry {
    endpoint: Endpoint,
    access: Option<Access>,
    awaited: Option<(SchemaId, Receiver<Result<Answer, String>>)>,
    /// Why the last attempt failed, until one succeeds.
    pub problem: Option<String>,
    backoff: Backoff,
    first_miss: Option<Instant>,
}

impl Registry {
    pub fn new(endpoint: Endpoint, access: Option<Access>) -> Self {
        Self {
            endpoint,
            access,
            awaited: None,
            problem: None,
            backoff: Backoff::default(),
            first_miss: None,
        }
    }

    pub fn ask_for(&mut self, id: SchemaId) {
        let pause = if self.problem.is_some() { self.backoff.next_pause() } else { Duration::ZERO };
        let (endpoint, access, (sender, answer)) =
            (self.endpoint.clone(), self.access.clone(), mpsc::sync_channel(1));
        // If it does not start, the channel says so.
        let _ = thread::Builder::new().name("registry".into()).spawn(move || {
            thread::sleep(pause);
            sender.send(look_up(&endpoint, access.as_ref(), id))
        });
        self.awaited = Some((id, answer));
    }

    /// Gives `decoder` the answer if it comes within `wait`, and says whether there is none yet.
    pub fn is_awaited(&mut self, decoder: &mut MessageDecoder, wait: Duration) -> bool {
        if self.first_miss.take_if(|at| at.elapsed() >= MISSES_LAST).is_some() {
            decoder.forget_unknown_ids();
        }
        let Some((id, answer)) = &self.awaited else { return false };
        let (id, answer) = match answer.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) => return true,
            answer => (*id, answer.unwrap_or_else(|_| Err("its thread has failed".to_owned()))),
        };
        match answer {
            Ok(answer) => {
                self.first_miss = self.first_miss.or(answer.is_none().then(Instant::now));
                (self.awaited, self.problem, self.backoff) = Default::default();
                decoder.learn(id, answer);
            }
            Err(why) => {
                self.problem = Some(format!(
                    "cannot get schema {id} from the registry at {}: {why}",
                    self.endpoint.address()
                ));
                self.ask_for(id);
            }
        }
        self.awaited.is_some()
    }
}

#[derive(Deserialize)]
struct Registered {
    schema: String,
    /// Avro, if it is left out.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    /// What the schema calls it: an import, or a type.
    name: String,
    subject: String,
    version: i64,
}

fn look_up(endpoint: &Endpoint, access: Option<&Access>, id: SchemaId) -> Result<Answer, String> {
    access.map_or(Ok(()), |it| endpoint.check_access(it))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|it| it.to_string())?;
    let (client, url) = endpoint.client(WAIT)?;
    runtime.block_on(Lookup { client, url, begun: Vec::new(), files: Vec::new() }.schema(id))
}

struct Lookup {
    client: Client,
    url: Url,
    begun: Vec<String>,
    /// Names with their texts, each after those that it refers to.
    files: Vec<(String, String)>,
}

impl Lookup {
    async fn schema(mut self, id: SchemaId) -> Result<Answer, String> {
        let (name, mut pauses) = (id.to_string(), PAUSES_AFTER_A_MISS.into_iter());
        let path = ["schemas", if let SchemaId::Number(_) = id { "ids" } else { "guids" }, &name];
        let root = loop {
            match (self.get(&path).await?, pauses.next()) {
                (Some(root), _) => break root,
                (None, Some(pause)) => tokio::time::sleep(pause).await,
                (None, None) => return Ok(None),
            }
        };
        let format = match root.kind.as_deref().unwrap_or("AVRO") {
            "AVRO" => Format::Avro,
            "PROTOBUF" => Format::Protobuf,
            "JSON" => return Ok(Some(Schema::parse(Format::Json, &[]))),
            other => return Ok(Some(Err(format!("it is of the type {}", Quoted(other)).into()))),
        };
        if !self.add(format!("schema-{name}.proto"), root).await? {
            let limit = Size::of(MAX_SCHEMA_BYTES);
            return Ok(Some(Err(format!(
                "it has more than {limit} or {MAX_SCHEMA_FILES} references"
            )
            .into())));
        }
        Ok(Some(Schema::parse(format, &self.files)))
    }

    /// Adds a schema after all that it refers to, and says whether they are within the limits.
    async fn add(
        &mut self,
        name: String,
        Registered { schema, references, .. }: Registered,
    ) -> Result<bool, String> {
        for Reference { name, subject, version } in references.unwrap_or_default() {
            if self.begun.contains(&name) {
                continue;
            }
            self.begun.push(name.clone());
            let found = self.get(&["subjects", &subject, "versions", &version.to_string()]).await?;
            let found = found
                .ok_or_else(|| format!("it lacks version {version} of {}", Quoted(&subject)))?;
            if self.begun.len() > MAX_SCHEMA_FILES || !Box::pin(self.add(name, found)).await? {
                return Ok(false);
            }
        }
        self.files.push((name, schema));
        Ok(self.files.iter().map(|(_, text)| text.len()).sum::<usize>() <= MAX_SCHEMA_BYTES)
    }

    /// No problem shows the answer's body, which may repeat a secret.
    async fn get(&self, path: &[&str]) -> Result<Option<Registered>, String> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }

        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is a URL of HTTP").pop_if_empty().extend(path);
        if path[0] == "subjects" {
            // A schema may refer to a version that has since been deleted softly.
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        let (mut answer, mut body) =
            (self.client.get(url).send().await.map_err(cause_of)?, Vec::new());
        while let Some(chunk) = answer.chunk().await.map_err(cause_of)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(format!("its answer is longer than {}", Size::of(MAX_ANSWER_BYTES)));
            }
        }
        match answer.status() {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| "its answer is no schema".to_owned()),
            StatusCode::NOT_FOUND
                if serde_json::from_slice(&body)
                    .is_ok_and(|it: Refusal| it.error_code == SCHEMA_NOT_FOUND) =>
            {
                Ok(None)
            }
            status => Err(format!("it answers {status}")),
        }
    }
}
