//! A compiled Protobuf schema, laid out for reading.

use std::sync::Arc;

use foldhash::HashMap;
use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, Value};

use super::compile::compile;
use super::well_known::WellKnown;
use crate::expr::Segment;
use crate::format::binary::Shape;
use crate::text::{self, Invalid};

/// An index into a schema's messages.
pub type MessageId = usize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    /// Of either width.
    Zigzag,
    Fixed32 {
        is_signed: bool,
    },
    Fixed64 {
        is_signed: bool,
    },
    Bool,
    String,
    Bytes,
    /// An index into the schema's enums.
    Enum(usize),
    Message(MessageId),
}

/// What a field is when a message does not have it.
#[derive(Debug)]
pub enum Absent {
    Null,
    /// It cannot be told from its zero.
    Zero,
    /// A default that proto2 states.
    Stated(Value),
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub number: u32,
    pub of: Type,
    /// A map is a repeated message of a key and a value.
    pub is_repeated: bool,
    pub is_map: bool,
    pub absent: Absent,
    /// The numbers of the other fields in its `oneof`.
    pub rivals: Vec<u32>,
}

#[derive(Debug)]
pub struct Message {
    /// In the order of their numbers.
    pub fields: Vec<Field>,
    by_name: HashMap<String, usize>,
    pub well_known: Option<WellKnown>,
}

impl Message {
    #[inline]
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.by_name.get(name).map(|index| &self.fields[*index])
    }
}

#[derive(Debug)]
pub struct Schema {
    pub messages: Vec<Message>,
    /// The names of each enum's numbers.
    pub enums: Vec<HashMap<i32, String>>,
    file: FileDescriptor,
    /// Of messages and enums, by full name.
    ids: HashMap<String, usize>,
}

/// The message of a schema that records are.
#[derive(Debug, Clone)]
pub struct Root {
    pub schema: Arc<Schema>,
    pub message: MessageId,
}

impl Schema {
    /// `files` are names with their texts. The last is the schema's own, and the others are for it to import.
    pub fn parse(files: &[(String, String)]) -> Result<Arc<Self>, Invalid> {
        let file = compile(files)?;
        let pool = file.parent_pool().clone();
        let messages = pool.all_messages().map(|it| it.full_name().to_owned()).zip(0..);
        let ids =
            messages.chain(pool.all_enums().map(|it| it.full_name().to_owned()).zip(0..)).collect();
        let names = |of: prost_reflect::EnumDescriptor| {
            // Of several names for one number, the first stands.
            let values = of.enum_descriptor_proto().value.iter().rev();
            values.map(|it| (it.number(), it.name().to_owned())).collect()
        };
        let messages = pool.all_messages().map(|it| message(&it, &ids)).collect();
        Ok(Arc::new(Self { messages, enums: pool.all_enums().map(names).collect(), file, ids }))
    }

    fn root(self: &Arc<Self>, message: &MessageDescriptor) -> Root {
        Root { schema: self.clone(), message: self.ids[message.full_name()] }
    }

    /// The message with this name, which needs no package. A file of one message needs no name.
    pub fn named(self: &Arc<Self>, name: Option<&str>) -> Result<Root, Invalid> {
        let (own, pool) = (Vec::from_iter(self.file.messages()), self.file.parent_pool());
        let names = Vec::from_iter(own.iter().map(MessageDescriptor::name));
        let Some(name) = name else {
            let [only] = &own[..] else {
                return Err(format!(
                    "set 'message' to the one that a record is, of: {}",
                    names.join(", ")
                )
                .into());
            };
            return Ok(self.root(only));
        };
        let in_package = pool.get_message_by_name(&format!("{}.{name}", self.file.package_name()));
        let found = in_package.or_else(|| pool.get_message_by_name(name));
        found.map(|it| self.root(&it)).ok_or_else(|| text::unknown("message", name, &names).into())
    }

    /// The message at these places: first in the file, and then in each message.
    pub fn at(self: &Arc<Self>, indexes: &[usize]) -> Option<Root> {
        let (first, rest) = indexes.split_first()?;
        let outer = self.file.messages().nth(*first)?;
        Some(
            self.root(
                &rest.iter().try_fold(outer, |outer, index| outer.child_messages().nth(*index))?,
            ),
        )
    }
}

fn message(descriptor: &MessageDescriptor, ids: &HashMap<String, usize>) -> Message {
    let fields = Vec::from_iter(descriptor.fields().map(|it| field(&it, ids)));
    let by_name = fields.iter().map(|it| it.name.clone()).zip(0..).collect();
    Message { well_known: WellKnown::named(descriptor.full_name()), fields, by_name }
}

fn field(descriptor: &FieldDescriptor, ids: &HashMap<String, usize>) -> Field {
    let of = match descriptor.kind() {
        Kind::Double => Type::Double,
        Kind::Float => Type::Float,
        Kind::Int32 => Type::Int32,
        Kind::Int64 => Type::Int64,
        Kind::Uint32 => Type::Uint32,
        Kind::Uint64 => Type::Uint64,
        Kind::Sint32 | Kind::Sint64 => Type::Zigzag,
        kind @ (Kind::Fixed32 | Kind::Sfixed32) => {
            Type::Fixed32 { is_signed: kind == Kind::Sfixed32 }
        }
        kind @ (Kind::Fixed64 | Kind::Sfixed64) => {
            Type::Fixed64 { is_signed: kind == Kind::Sfixed64 }
        }
        Kind::Bool => Type::Bool,
        Kind::String => Type::String,
        Kind::Bytes => Type::Bytes,
        Kind::Enum(it) => Type::Enum(ids[it.full_name()]),
        Kind::Message(it) => Type::Message(ids[it.full_name()]),
    };
    let is_in_entry = descriptor.parent_message().is_map_entry();
    let absent = match descriptor.field_descriptor_proto().default_value {
        Some(_) => Absent::Stated(descriptor.default_value()),
        None if descriptor.supports_presence() && !is_in_entry => Absent::Null,
        None => Absent::Zero,
    };
    let number = descriptor.number();
    let together =
        descriptor.containing_oneof().map(|it| Vec::from_iter(it.fields().map(|it| it.number())));
    Field {
        name: descriptor.name().to_owned(),
        number,
        of,
        is_repeated: descriptor.is_list() || descriptor.is_map(),
        is_map: descriptor.is_map(),
        absent,
        rivals: together.into_iter().flatten().filter(|other| *other != number).collect(),
    }
}

impl Shape for Root {
    fn members_at(&self, path: &[Segment]) -> Option<Vec<&str>> {
        let messages = &self.schema.messages;
        let (mut of, mut path) = (Type::Message(self.message), path.iter());
        while let Some(segment) = path.next() {
            let (Type::Message(id), Segment::Name(name)) = (of, segment) else { return None };
            let field = messages[id].field(name).filter(|_| messages[id].well_known.is_none())?;
            of = match field.of {
                Type::Message(entry) if field.is_map => {
                    path.next().and(messages[entry].fields.last())?.of
                }
                item if field.is_repeated => path.next().map(|_| item)?,
                single => single,
            };
        }
        match of {
            Type::Message(id) if messages[id].well_known.is_some() => None,
            Type::Message(id) => {
                Some(messages[id].fields.iter().map(|it| it.name.as_str()).collect())
            }
            _ => Some(Vec::new()),
        }
    }
}
