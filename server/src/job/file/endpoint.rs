//! A webhook or a schema registry in a job file.

use std::path::Path;

use super::section::{Section, Setting};
use crate::endpoint::Endpoint;
use crate::text::Invalid;

/// Relative paths start from `directory`.
pub fn read(
    table: &mut Section,
    new: fn(&str) -> Result<Endpoint, Invalid>,
    example: &str,
    directory: &Path,
) -> Option<Endpoint> {
    let (ca, headers) = (table.get("ca"), table.get("headers"));
    let mut endpoint = table.require("url", &format!("\"{example}\""))?.parsed(new)?;
    endpoint.ca = ca.and_then(Setting::text).map(|path| directory.join(path));
    if let Some(headers) = headers {
        let example = "'headers' must be a table, such as { Authorization = \"Bearer ${QSTATE_SECRET_HOOK}\" }";
        for header in headers.members().or_else(|| headers.problem(example))? {
            header.parsed(|value| endpoint.add_header(header.name, value));
        }
    }
    Some(endpoint)
}

/// It is a URL, or a table with that and more.
pub fn read_registry(registry: Setting, directory: &Path) -> Option<Endpoint> {
    if registry.kind() != "table" {
        return registry.parsed(Endpoint::registry);
    }
    registry.section(|table| {
        let login = (table.get("user"), table.get("password"));
        let mut endpoint =
            read(table, Endpoint::registry, "https://registry.example:8081", directory)?;
        match login {
            (Some(user), Some(password)) => {
                user.text().and_then(|user| password.parsed(|it| endpoint.log_in(user, it)))?
            }
            (None, None) => {}
            _ => return table.problem("a registry's login has both 'user' and 'password'"),
        }
        Some(endpoint)
    })
}
