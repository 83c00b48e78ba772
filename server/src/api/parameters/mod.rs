//! A request's parameters by name: a URL's query string, or the pairs that follow a Redis command.

mod read;

use jiff::tz::TimeZone;
use qstate_proto::ApiError;
use qstate_proto::wire::WindowQuery;
pub use read::Common;

use crate::error::bad_request;
use crate::job::window_query;
use crate::text::{self, Quoted};

/// A misspelt parameter would silently change the answer, so one that is never asked for is an error.
#[derive(Clone)]
pub struct Parameters {
    given: Vec<(String, String)>,
    asked: Vec<&'static str>,
}

impl FromIterator<(String, String)> for Parameters {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self { given: pairs.into_iter().collect(), asked: Vec::with_capacity(16) }
    }
}

impl Parameters {
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        let index = self.given.iter().position(|(given, _)| given == name)?;
        Some(self.given.remove(index).1)
    }

    /// A parameter that may be given any number of times.
    pub fn texts(&mut self, name: &'static str) -> Vec<String> {
        self.asked.push(name);
        self.given.extract_if(.., |(given, _)| given == name).map(|(_, text)| text).collect()
    }

    pub fn parsed<T, E: std::fmt::Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ApiError> {
        let parse = |text: String| {
            parse(&text).map_err(|error| bad_request(format!("{name}={}: {error}", Quoted(&text))))
        };
        self.text(name).map(parse).transpose()
    }

    /// The window parameters, and for `spans` each as it was written. A time without an offset is in `zone`.
    fn windows(
        &mut self,
        zone: Option<&TimeZone>,
    ) -> Result<(Option<WindowQuery>, Vec<String>), ApiError> {
        window_query(|name| self.text(name), zone).map_err(bad_request)
    }

    /// Refuses what is left, apart from names that start with `_`, which tools add to defeat caches.
    pub fn finish(self) -> Result<(), ApiError> {
        let Some((name, _)) = self.given.iter().find(|(name, _)| !name.starts_with('_')) else {
            return Ok(());
        };
        Err(bad_request(match &self.asked[..] {
            [] => format!("unknown parameter {}", Quoted(name)),
            asked if asked.contains(&name.as_str()) => format!("'{name}' is given twice"),
            asked => text::unknown("parameter", name, asked),
        }))
    }
}
