//! Turns bytes into text: by the byte order mark, or the job's `encoding`, or else as UTF-8.

use std::borrow::Cow;

use bumpalo::Bump;
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use serde::{Deserialize, Serialize};

use super::Unreadable;

/// Files that are mistaken for text, by how they start.
const NOT_TEXT: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"PAR1\x15", "Parquet, which can be read only as a whole file that is not compressed again"),
    (b"\xfd7zXZ", "compressed with xz; use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2; use gzip or zstd"),
    (b"\xff\xfe\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32; save it as UTF-8"),
];

/// What shows that bytes were not text in their encoding. A zero is valid in all of them, but it
/// is what UTF-16 or a damaged disk leaves in text.
pub const DAMAGE: [char; 2] = [char::REPLACEMENT_CHARACTER, '\0'];

/// No UTF-8 has this byte, so it can stand for two bytes of UTF-16 that are no character.
const NO_CHARACTER: u8 = 0xc0;

/// What the start of an input says about its encoding. It is stored in bookmarks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Charset {
    /// It has no byte order mark, so the job's `encoding` decides, also after an update.
    Unmarked,
    Utf8,
    /// Only in bookmarks of version 0.1, for a file that had lines in this code page.
    Windows1252,
    Utf16 {
        is_big_endian: bool,
    },
    /// Only in bookmarks of version 0.1. It is as `Unmarked`.
    Given,
}

impl Charset {
    /// The charset of an input that starts with `start`, and the length of its byte order mark.
    pub fn of(start: &[u8], given: Option<&'static Encoding>) -> Result<(Self, usize), Unreadable> {
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Unreadable(format!("it is {what}")));
        }
        let (marked, mark_bytes) = Encoding::for_bom(start).unzip();
        let charset = match (marked.or(given), start) {
            (Some(wide), _) if wide == UTF_16LE || wide == UTF_16BE => {
                Self::Utf16 { is_big_endian: wide == UTF_16BE }
            }
            _ if marked.is_some() => Self::Utf8,
            (_, [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]) => {
                return Err(Unreadable(
                    "every other byte is zero, and it has no byte order mark; if it is UTF-16, set \
                     'encoding' in [source] to \"utf-16le\" or \"utf-16be\""
                        .to_owned(),
                ));
            }
            _ => Self::Unmarked,
        };
        Ok((charset, mark_bytes.unwrap_or(0)))
    }

    /// For UTF-16, which must become UTF-8 before records can be told apart. In every other
    /// encoding, the bytes of ASCII's newline and quote mean just that.
    pub fn transcoder(self) -> Option<Transcoder> {
        let Self::Utf16 { is_big_endian } = self else { return None };
        let wide = if is_big_endian { UTF_16BE } else { UTF_16LE };
        Some(Transcoder(wide.new_decoder_without_bom_handling()))
    }

    /// The text of one record, whose bytes have been through the transcoder if there is one.
    #[inline(always)]
    pub fn decode<'a>(
        self,
        bytes: &'a [u8],
        given: Option<&'static Encoding>,
        arena: &'a Bump,
    ) -> Text<'a> {
        let encoding = match (self, given) {
            (Self::Utf8 | Self::Utf16 { .. }, _) => UTF_8,
            // An update cannot make the rest of an input UTF-16, for which this gives UTF-8.
            (_, Some(given)) => given.output_encoding(),
            (Self::Windows1252, None) if str::from_utf8(bytes).is_err() => WINDOWS_1252,
            (_, None) => UTF_8,
        };
        Text::decode(bytes, encoding, arena)
    }
}

/// A record's text, with U+FFFD in place of any bytes that are not valid.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub text: &'a str,
    pub encoding: &'static Encoding,
    pub has_invalid_bytes: bool,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn decode(bytes: &'a [u8], encoding: &'static Encoding, arena: &'a Bump) -> Self {
        if encoding == UTF_8
            && let Ok(text) = simdutf8::basic::from_utf8(bytes)
        {
            return Self { text, encoding, has_invalid_bytes: false };
        }
        let (text, has_invalid_bytes) = encoding.decode_without_bom_handling(bytes);
        let text = match text {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => arena.alloc_str(&text),
        };
        Self { text, encoding, has_invalid_bytes }
    }
}

/// Says that `what` could not be read as `encoding`.
#[cold]
pub fn not_text(what: &str, encoding: &'static Encoding) -> String {
    format!(
        "{what} is not {} text; if the input is in another encoding, set 'encoding' in [source], \
         such as \"windows-1252\"",
        encoding.name()
    )
}

/// Turns UTF-16 into UTF-8, and keeps what is invalid invalid.
pub struct Transcoder(encoding_rs::Decoder);

impl Transcoder {
    pub fn append(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) {
        let mut length = out.len();
        out.resize(length + bytes.len() * 3 / 2 + 16, 0);
        loop {
            let (result, read, written) =
                self.0.decode_to_utf8_without_replacement(bytes, &mut out[length..], false);
            (bytes, length) = (&bytes[read..], length + written);
            let DecoderResult::Malformed(..) = result else { return out.truncate(length) };
            out[length] = NO_CHARACTER;
            length += 1;
        }
    }

    /// How many bytes of UTF-16 gave `utf8`.
    pub fn source_bytes(utf8: &[u8]) -> u64 {
        let of_character = |first: &u8| match first {
            0x80..0xc0 => 0,
            0xf0.. => 4,
            _ => 2,
        };
        utf8.iter().map(of_character).sum()
    }
}

/// The text of a whole small file: UTF-8, unless it has a byte order mark.
pub fn decode_document(bytes: &[u8]) -> Option<String> {
    let (text, _, has_invalid_bytes) = UTF_8.decode(bytes);
    (!has_invalid_bytes && !text.contains('\0')).then(|| text.into_owned())
}
