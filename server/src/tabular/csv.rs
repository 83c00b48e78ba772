//! Rows as CSV, in which no text is a formula to a spreadsheet.

use std::borrow::Cow;
use std::io::{self, Write};

use bumpalo::Bump;

use super::RowWriter;
use super::columns::{Columns, number};
use crate::expr::Datum;

pub struct Writer<W: Write>(csv::Writer<W>, Bump);

/// With an apostrophe before it, if it would be run. Some spreadsheets pass over white space first.
fn inert(text: &str) -> Cow<'_, str> {
    let is_run =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_run && number(Datum::Text(text)).is_none() {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

impl<W: Write> Writer<W> {
    pub fn new(columns: &Columns, out: W) -> io::Result<Self> {
        let mut out = csv::Writer::from_writer(out);
        out.write_record(columns.all().map(|(name, _)| inert(name).into_owned()))?;
        Ok(Self(out, Bump::new()))
    }
}

impl<W: Write> RowWriter for Writer<W> {
    fn write(&mut self, row: &[Datum]) -> io::Result<()> {
        self.1.reset();
        for cell in row {
            match cell {
                Datum::Text(text) => self.0.write_field(&*inert(text))?,
                other => self.0.write_field(other.to_text(&self.1).unwrap_or_default())?,
            }
        }
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.0.flush()
    }
}
