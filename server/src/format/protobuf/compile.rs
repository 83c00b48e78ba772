//! Compiles `.proto` files that are at hand as text.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::FileDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::text::{Invalid, excerpt, printable};

/// Besides `google/protobuf/`, a registry takes these for granted, and does not list them as references.
const BUILT_IN: [(&str, &str); 7] = [
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("confluent/meta.proto", "package confluent; import public 'confluent/type/decimal.proto';"),
];

/// By the name that imports them.
struct Files(BTreeMap<String, FileDescriptorProto>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let file = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        Ok(File::from_file_descriptor_proto(file.clone()))
    }
}

/// Only the debug form has the file and the line.
fn invalid(error: protox::Error) -> Invalid {
    printable(&excerpt(&format!("{error:?}"), 500)).into()
}

/// A registry may also give a file's descriptor, in base64.
fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, Invalid> {
    let descriptor =
        BASE64_STANDARD.decode(text).ok().and_then(|it| FileDescriptorProto::decode(&*it).ok());
    let mut file = match descriptor {
        Some(descriptor) => descriptor,
        None => File::from_source(name, text).map_err(invalid)?.into(),
    };
    // Reading needs neither, and custom options would need their definitions.
    (file.name, file.options) = (Some(name.to_owned()), None);
    (file.service, file.extension) = (Vec::new(), Vec::new());
    file.enum_type.iter_mut().for_each(strip_enum);
    file.message_type.iter_mut().for_each(strip_message);
    Ok(file)
}

fn is_standard(option: &UninterpretedOption) -> bool {
    !option.name.iter().any(|part| part.is_extension)
}

fn strip_message(message: &mut DescriptorProto) {
    message.extension.clear();
    message.options.iter_mut().for_each(|it| it.uninterpreted_option.retain(is_standard));
    let of_fields = message.field.iter_mut().flat_map(|it| &mut it.options);
    of_fields.for_each(|it| it.uninterpreted_option.retain(is_standard));
    message.oneof_decl.iter_mut().for_each(|it| it.options = None);
    message.enum_type.iter_mut().for_each(strip_enum);
    message.nested_type.iter_mut().for_each(strip_message);
}

fn strip_enum(enumeration: &mut EnumDescriptorProto) {
    enumeration.options.iter_mut().for_each(|it| it.uninterpreted_option.retain(is_standard));
    enumeration.value.iter_mut().for_each(|it| it.options = None);
}

/// The files that one imports, apart from those that are built in.
pub fn imports_of(name: &str, text: &str) -> Result<Vec<String>, Invalid> {
    let is_built_in = |name: &String| {
        name.starts_with("google/protobuf/") || BUILT_IN.iter().any(|it| it.0 == name)
    };
    Ok(parse(name, text)?.dependency.into_iter().filter(|name| !is_built_in(name)).collect())
}

/// The last of `files`, which are names with their texts.
pub fn compile(files: &[(String, String)]) -> Result<FileDescriptor, Invalid> {
    let built_in =
        BUILT_IN.map(|(name, text)| (name.to_owned(), format!("syntax = 'proto3'; {text}")));
    let parsed =
        built_in.iter().chain(files).map(|(name, text)| Ok((name.clone(), parse(name, text)?)));
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Files(parsed.collect::<Result<_, Invalid>>()?));
    let (name, _) = files.last().ok_or("there is no file")?;
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.open_file(name).map_err(invalid)?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| "it has no valid name".into())
}
