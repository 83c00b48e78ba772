//! An Avro schema, as much of it as reading needs.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::expr::Segment;
use crate::format::binary::{Meaning, Shape};
use crate::format::debezium::Column;
use crate::text::{Invalid, Quoted};

/// An index into a schema's types. A named type may hold itself.
pub type TypeId = usize;

#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    /// An `int` is written as a `long` is.
    Long(Meaning),
    Float,
    Double,
    /// A `string` too.
    Bytes(Meaning),
    /// Bytes that hold a decimal's units, as bytes, and then its scale.
    BigDecimal,
    Fixed(usize, Meaning),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<(String, TypeId)>),
}

#[derive(Debug)]
pub struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
}

impl Schema {
    /// `references` define named types that `text` uses, each after those that it uses itself.
    pub fn parse<'t>(
        text: &'t str,
        references: impl Iterator<Item = &'t str>,
    ) -> Result<Self, Invalid> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for text in references.chain([text]) {
            let json =
                serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            root = parser.parse(&json, "")?;
        }
        Ok(Self { types: parser.types, root })
    }

    /// What a value of any of these types may be.
    fn branches(&self, ids: Vec<TypeId>) -> Vec<TypeId> {
        let of = |id| if let Type::Union(all) = &self.types[id] { all.clone() } else { vec![id] };
        let mut branches = Vec::from_iter(ids.into_iter().flat_map(of));
        branches.sort_unstable();
        branches.dedup();
        branches
    }
}

impl Shape for Schema {
    fn members_at(&self, path: &[Segment]) -> Option<Vec<&str>> {
        let mut found = self.branches(vec![self.root]);
        for segment in path {
            let inside = |id: &TypeId| match (&self.types[*id], segment) {
                (Type::Record(fields), Segment::Name(name)) => {
                    Some(fields.iter().find(|it| it.0 == *name)?.1)
                }
                (Type::Map(inner), Segment::Name(_)) | (Type::Array(inner), Segment::Index(_)) => {
                    Some(*inner)
                }
                _ => None,
            };
            found = self.branches(found.iter().filter_map(inside).collect());
        }
        let mut members = Vec::new();
        for id in &found {
            match &self.types[*id] {
                Type::Record(fields) => {
                    members.extend(fields.iter().map(|(name, _)| name.as_str()))
                }
                Type::Map(_) | Type::Fixed(_, Meaning::Interval) => return None,
                _ => {}
            }
        }
        (!found.is_empty()).then_some(members)
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    /// By full name.
    named: HashMap<String, TypeId>,
}

type Object = Map<String, Value>;

impl Parser {
    fn add(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, Invalid> {
        match json {
            Value::String(name) => self.of_kind(name, &Object::new(), namespace),
            Value::Object(object) => match member(object, "type", Some)? {
                Value::String(kind) => self.of_kind(kind, object, namespace),
                inner => self.parse(inner, namespace),
            },
            Value::Array(branches) if !branches.iter().any(Value::is_array) => {
                let branches = branches
                    .iter()
                    .map(|it| self.parse(it, namespace))
                    .collect::<Result<Vec<_>, _>>()?;
                if branches.iter().any(|it| matches!(self.types[*it], Type::Union(_))) {
                    return Err("a union holds a union".into());
                }
                Ok(self.add(Type::Union(branches)))
            }
            other => Err(format!("{} is not a type", Quoted(&other.to_string())).into()),
        }
    }

    fn of_kind(&mut self, kind: &str, object: &Object, namespace: &str) -> Result<TypeId, Invalid> {
        let new = match kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Long(meaning_of_integer(object)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" if debezium_type(object) == Some(Meaning::Json) => Type::Bytes(Meaning::Json),
            "string" => Type::Bytes(Meaning::Text),
            "bytes" if logical_type(object) == "big-decimal" => Type::BigDecimal,
            "bytes" => Type::Bytes(meaning_of_bytes(object)),
            "array" => Type::Array(self.parse(member(object, "items", Some)?, namespace)?),
            "map" => Type::Map(self.parse(member(object, "values", Some)?, namespace)?),
            "record" | "error" | "enum" | "fixed" => return self.define(kind, object, namespace),
            name => {
                let found = self.named.get(&format!("{namespace}.{name}")).or(self.named.get(name));
                return found.copied().ok_or_else(|| {
                    format!("it uses the type {}, which it does not define", Quoted(name)).into()
                });
            }
        };
        Ok(self.add(new))
    }

    fn define(&mut self, kind: &str, object: &Object, outer: &str) -> Result<TypeId, Invalid> {
        let name = member(object, "name", Value::as_str)?;
        let stated = object.get("namespace").and_then(Value::as_str).unwrap_or(outer);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((stated, name));
        let id = self.add(Type::Null);
        let full_name =
            if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") };
        self.named.insert(full_name, id);
        self.types[id] = match kind {
            "enum" => {
                let texts = |it: &Value| {
                    it.as_array()?.iter().map(|it| Some(it.as_str()?.to_owned())).collect()
                };
                Type::Enum(member(object, "symbols", texts)?)
            }
            "fixed" => Type::Fixed(
                member(object, "size", Value::as_u64)? as usize,
                meaning_of_bytes(object),
            ),
            _ => {
                let mut fields = Vec::new();
                for field in member(object, "fields", Value::as_array)? {
                    let field = field.as_object().ok_or("a field is not an object")?;
                    let name = member(field, "name", Value::as_str)?.to_owned();
                    fields.push((name, self.parse(member(field, "type", Some)?, namespace)?));
                }
                Type::Record(fields)
            }
        };
        Ok(id)
    }
}

fn member<'j, T>(
    object: &'j Object,
    name: &str,
    read: impl FnOnce(&'j Value) -> Option<T>,
) -> Result<T, Invalid> {
    object.get(name).and_then(read).ok_or_else(|| {
        let owner = object
            .get("name")
            .and_then(Value::as_str)
            .map_or("a type".to_owned(), |it| Quoted(it).to_string());
        format!("{owner} has no valid '{name}'").into()
    })
}

/// One that is unknown, or does not fit its type, is to be ignored.
fn logical_type(object: &Object) -> &str {
    object.get("logicalType").and_then(Value::as_str).unwrap_or_default()
}

/// Debezium's dates, times and JSON have no logical type.
fn debezium_type(object: &Object) -> Option<Meaning> {
    Some(Column::of_connect(object.get("connect.name")?.as_str()?)?.0)
}

fn meaning_of_integer(object: &Object) -> Meaning {
    if let Some(meaning) = debezium_type(object) {
        return meaning;
    }
    let (kind, unit) = match logical_type(object).rsplit_once('-') {
        Some((kind, "millis")) => (kind, Meaning::MILLIS),
        Some((kind, "micros")) => (kind, Meaning::MICROS),
        Some((kind, "nanos")) => (kind, Meaning::NANOS),
        _ if logical_type(object) == "date" => return Meaning::Date,
        _ => return Meaning::Plain,
    };
    match kind {
        "time" => Meaning::TimeOfDay { unit },
        "timestamp" => Meaning::Timestamp { unit, is_utc: true },
        "local-timestamp" => Meaning::Timestamp { unit, is_utc: false },
        _ => Meaning::Plain,
    }
}

fn meaning_of_bytes(object: &Object) -> Meaning {
    let scale = object.get("scale").map_or(Some(0), |it| it.as_i64()?.try_into().ok());
    match (logical_type(object), scale) {
        ("decimal", Some(scale)) => Meaning::Decimal { scale },
        ("uuid", _) => Meaning::Uuid,
        ("duration", _) => Meaning::Interval,
        _ => Meaning::Plain,
    }
}
