//! Chooses how binary input is split into records.

use std::io::{self, BufRead};
use std::sync::Arc;

use crate::expr::Fields;
use crate::format::binary::{Framing, Unread};
use crate::format::schema::Kind;
use crate::format::{Format, Limits, Options, RandomAccess, Unreadable, avro, parquet, protobuf};

/// A file that is known by its first bytes, whatever its name or its job says.
pub enum Container {
    Avro(Arc<avro::Header>),
    Parquet(Arc<dyn RandomAccess>),
}

impl Container {
    /// For a file that is to be read from `offset`. At 0, an Avro header is left to come with the rest.
    pub fn of_file(
        start: &mut dyn BufRead,
        offset: u64,
        whole: Option<Arc<dyn RandomAccess>>,
    ) -> io::Result<Option<Self>> {
        let first = start.fill_buf()?;
        if parquet::is_parquet(first) {
            return Ok(whole.map(Self::Parquet));
        }
        if offset == 0 || !first.starts_with(avro::MAGIC) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        loop {
            let more = start.fill_buf()?;
            let length = more.len();
            bytes.extend_from_slice(more);
            start.consume(length);
            let parsed = avro::Header::parse(Unread { bytes: &bytes, is_closed: length == 0 });
            if let Some(header) = parsed.map_err(io::Error::other)? {
                return Ok(Some(Self::Avro(Arc::new(header))));
            }
        }
    }
}

pub fn framing(
    container: Option<&Container>,
    format: Format,
    options: &Options,
    fields: &Fields,
    limits: Limits,
) -> Result<Box<dyn Framing>, Unreadable> {
    let refuse = |why: &str| Err(Unreadable(why.to_owned()));
    Ok(match (container, format, options.schema.as_ref().map(|it| &it.0)) {
        (Some(Container::Avro(header)), ..) => {
            Box::new(avro::Blocks::new(header.clone(), fields, limits))
        }
        (Some(Container::Parquet(file)), ..) => {
            Box::new(parquet::Rows::open(file.clone(), fields, limits)?)
        }
        (_, Format::Avro, Some(Kind::Avro(schema))) => {
            Box::new(avro::Bare(avro::Decoder::new(schema.clone(), fields, limits), limits))
        }
        (_, Format::Protobuf, Some(Kind::Protobuf(root))) => Box::new(protobuf::Delimited(
            protobuf::Decoder::new(root.clone(), fields, limits),
            limits,
        )),
        (_, Format::Avro, _) => {
            return refuse(
                "it is not an Avro container file; for records with nothing around them, set 'schema' in [source]",
            );
        }
        (_, Format::Protobuf, _) => {
            return refuse("Protobuf needs a .proto file as 'schema' in [source]");
        }
        _ => return refuse("it is not Parquet, or is encrypted, or has gzip or zstd around it"),
    })
}
