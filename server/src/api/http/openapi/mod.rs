//! The OpenAPI document. Its paths and roles come from the table of routes, and its schemas from the
//! types that the handlers serialize.

pub mod operations;

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::reply::Refusal;
use crate::api::Role;

const ABOUT: &str =
    "Answers may gain fields, and statuses, causes and error codes may gain values.";
const JSON: &str = "application/json";

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// A media type, with the schema of what is sent as that.
#[derive(Clone, Copy)]
pub struct Content(&'static str, SchemaOf);

impl Content {
    fn json<T: JsonSchema>() -> Self {
        Self(JSON, SchemaGenerator::subschema_for::<T>)
    }

    fn text(media_type: &'static str) -> Self {
        Self(media_type, SchemaGenerator::subschema_for::<String>)
    }
}

#[derive(Clone, Copy)]
pub struct Parameter {
    place: &'static str,
    name: &'static str,
    about: &'static str,
    schema: SchemaOf,
    is_required: bool,
}

impl Parameter {
    fn query<T: JsonSchema>(name: &'static str, about: &'static str) -> Self {
        let schema = SchemaGenerator::subschema_for::<T>;
        Self { place: "query", name, about, schema, is_required: false }
    }

    fn text(name: &'static str, about: &'static str) -> Self {
        Self::query::<String>(name, about)
    }

    /// One that may be repeated.
    fn texts(name: &'static str, about: &'static str) -> Self {
        Self::query::<Vec<String>>(name, about)
    }

    fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

/// The parameters that `path` has.
fn in_path(path: &str) -> impl Iterator<Item = Parameter> {
    let known = [
        Parameter::text("job", "The job's name, or its id"),
        Parameter::text("state", "The state's name"),
        Parameter::text("key", "The key, percent-encoded"),
        Parameter::text("file", "The file's name"),
    ];
    let used = known.into_iter().filter(move |it| path.contains(&format!("{{{}}}", it.name)));
    used.map(|it| Parameter { place: "path", ..it.required() })
}

/// What the table of routes does not say of a route.
#[derive(Default)]
pub struct Operation {
    id: &'static str,
    summary: &'static str,
    parameters: Vec<Parameter>,
    body: Vec<Content>,
    needs_body: bool,
    answers: Vec<(String, &'static str, Vec<Content>)>,
}

impl Operation {
    fn new(id: &'static str, summary: &'static str) -> Self {
        Self { id, summary, ..Self::default() }
    }

    fn takes(mut self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        self.parameters.extend(parameters);
        self
    }

    fn reads(self, body: impl Into<Vec<Content>>) -> Self {
        Self { body: body.into(), needs_body: true, ..self }
    }

    fn may_read(self, body: impl Into<Vec<Content>>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn gives(mut self, status: u16, about: &'static str, body: impl Into<Vec<Content>>) -> Self {
        self.answers.push((status.to_string(), about, body.into()));
        self
    }

    /// Its 200 is JSON.
    fn answers<T: JsonSchema>(self, about: &'static str) -> Self {
        self.gives(200, about, [Content::json::<T>()])
    }

    fn into_json(self, path: &str, needed: Role, schemas: &mut SchemaGenerator) -> Value {
        let mut operation = json!({ "operationId": self.id, "summary": self.summary });
        if needed == Role::Anyone {
            operation["security"] = json!([]);
        } else {
            operation["description"] =
                format!("Once a node has tokens, this needs the {needed} role.").into();
        }
        let parameters = in_path(path).chain(self.parameters).map(|it| {
            json!({
                "name": it.name,
                "in": it.place,
                "description": it.about,
                "required": it.is_required,
                "schema": (it.schema)(schemas),
            })
        });
        operation["parameters"] = parameters.collect();
        if !self.body.is_empty() {
            operation["requestBody"] =
                json!({ "required": self.needs_body, "content": content(self.body, schemas) });
        }
        let about = "An error. 429 and 503 carry Retry-After";
        let error = ("default".to_owned(), about, vec![Content::json::<Refusal>()]);
        for (status, about, body) in self.answers.into_iter().chain([error]) {
            let response = &mut operation["responses"][status];
            response["description"] = about.into();
            if !body.is_empty() {
                response["content"] = content(body, schemas);
            }
        }
        operation
    }
}

fn content(kinds: Vec<Content>, schemas: &mut SchemaGenerator) -> Value {
    let kind = |Content(media_type, schema)| (media_type, json!({ "schema": schema(schemas) }));
    kinds.into_iter().map(kind).collect()
}

pub fn document(routes: impl Iterator<Item = (Method, &'static str, Role, Operation)>) -> Value {
    // Reports have defaults only so that a client can read an older node's.
    let drop_default = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(drop_default);
    let mut schemas =
        settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = Value::Object(Map::new());
    for (method, path, needed, operation) in routes {
        let path = path.replace("{*", "{");
        paths[&path][method.as_str().to_lowercase()] =
            operation.into_json(&path, needed, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "qstate",
            "version": env!("CARGO_PKG_VERSION"),
            "description": ABOUT,
            "license": { "name": "Apache-2.0", "identifier": env!("CARGO_PKG_LICENSE") },
        },
        "security": [{}, { "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}
