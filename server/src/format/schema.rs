//! The schema of records that do not carry their own.

use std::sync::Arc;

use super::binary::Shape;
use super::{Decode, Format, Limits, avro, protobuf};
use crate::expr::{Fields, Segment};
use crate::text::Invalid;

/// For a schema with all that it imports or refers to.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
pub const MAX_SCHEMA_FILES: usize = 256;

#[derive(Debug, Clone)]
pub struct Schema(pub(super) Kind);

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Avro(Arc<avro::Schema>),
    Protobuf(protobuf::Root),
    /// Each message says which of the file's it is.
    ProtobufFile(Arc<protobuf::Schema>),
    /// JSON tells its own types.
    Json,
}

impl Schema {
    /// `files` are names with their texts, each after those that it needs.
    pub fn parse(format: Format, files: &[(String, String)]) -> Result<Self, Invalid> {
        Ok(Self(match (format, files) {
            (Format::Avro, [references @ .., (_, text)]) => Kind::Avro(Arc::new(
                avro::Schema::parse(text, references.iter().map(|(_, text)| &**text))?,
            )),
            (Format::Protobuf, _) => Kind::ProtobufFile(protobuf::Schema::parse(files)?),
            _ => Kind::Json,
        }))
    }

    /// Chooses the message of a Protobuf file that all records are.
    pub fn with_message(self, name: Option<&str>) -> Result<Self, Invalid> {
        match &self.0 {
            Kind::ProtobufFile(file) => Ok(Self(Kind::Protobuf(file.named(name)?))),
            _ => Ok(self),
        }
    }

    pub fn format(&self) -> Format {
        match self.0 {
            Kind::Avro(_) => Format::Avro,
            Kind::Protobuf(_) | Kind::ProtobufFile(_) => Format::Protobuf,
            Kind::Json => Format::Json,
        }
    }

    /// Says which part of `path` it lacks, if any, and what may have been meant.
    pub fn lacks(&self, path: &[Segment]) -> Option<String> {
        match &self.0 {
            Kind::Avro(schema) => schema.lacks(path),
            Kind::Protobuf(root) => root.lacks(path),
            Kind::ProtobufFile(_) | Kind::Json => None,
        }
    }

    /// `None` for JSON, and for a file whose message is not chosen.
    pub(super) fn decoder(&self, fields: &Fields, limits: Limits) -> Option<Box<dyn Decode>> {
        match &self.0 {
            Kind::Avro(schema) => {
                Some(Box::new(avro::Decoder::new(schema.clone(), fields, limits)))
            }
            Kind::Protobuf(root) => {
                Some(Box::new(protobuf::Decoder::new(root.clone(), fields, limits)))
            }
            Kind::ProtobufFile(_) | Kind::Json => None,
        }
    }
}
