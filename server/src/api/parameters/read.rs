//! The parameters that say which key is read, and how.

use qstate_proto::ApiError;
use qstate_proto::wire::Part;

use super::Parameters;
use crate::error::bad_request;
use crate::query::{ReadOptions, Target};

/// The parameters that every read takes.
pub struct Common {
    pub options: ReadOptions,
    /// The names of the spans that are asked for.
    pub spans: Vec<String>,
}

impl Common {
    /// Takes them, and refuses any parameter that is left.
    pub fn finish(mut parameters: Parameters, target: &Target) -> Result<Self, ApiError> {
        let (windows, spans) = parameters.windows(target.zone())?;
        let part = Some(parameters.texts("field")).filter(|it| !it.is_empty()).map(Part::Fields);
        target.check_fields(part.as_ref())?;
        let after = parameters.parsed("after", str::parse)?.into();
        let accepts_stale = parameters.parsed("stale", str::parse)?.unwrap_or(false);
        let options = ReadOptions { after, windows, part, accepts_stale, partitions: None };
        parameters.finish().map(|()| Self { options, spans })
    }

    /// For one of several states that share the window parameters, and no others. A state takes of
    /// them what means something to it.
    pub fn shared(mut parameters: Parameters, target: &Target) -> Result<Self, ApiError> {
        let (windows, spans) = parameters.windows(target.zone())?;
        let windows = windows.and_then(|query| target.applicable(query));
        parameters
            .finish()
            .map(|()| Self { options: ReadOptions { windows, ..ReadOptions::default() }, spans })
    }
}

impl Parameters {
    /// `key`, which is repeated for a key of several parts.
    pub fn key(&mut self, target: &Target) -> Result<Option<String>, ApiError> {
        let mut parts = self.texts("key");
        match parts.len() {
            0 => Ok(None),
            1 => target.key_of_text(parts.remove(0)).map(Some),
            _ => target.key_of_parts(&parts).map(Some),
        }
    }

    /// Like [`Self::finish`], for a post that could have read some states and does not.
    pub fn finish_without_reads(mut self) -> Result<(), ApiError> {
        match self.windows(None)?.0 {
            Some(_) => Err(bad_request("a post takes window parameters only with 'read'")),
            None => self.finish(),
        }
    }

    pub fn required_key(&mut self, target: &Target) -> Result<String, ApiError> {
        self.key(target)?.ok_or_else(|| bad_request("the parameter 'key' is missing"))
    }

    /// `prefix`, or else what the keys start with whose first parts are given by `key`.
    pub fn prefix(&mut self, target: &Target) -> Result<String, ApiError> {
        match (self.text("prefix"), &self.texts("key")[..]) {
            (prefix, []) => Ok(prefix.unwrap_or_default()),
            (None, parts) => target.prefix_of_parts(parts),
            (Some(_), _) => Err(bad_request("give either 'key' or 'prefix'")),
        }
    }
}
