//! `qstate submit`: a job file, made to mean the same on the server as where it was written.

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};

use qstate_client::{JobReport, JobStatus, Overrides, QueryableStateClient};
use toml_edit::{Document, Item};

use crate::outcome::Failure;
use crate::output::to_json;

/// Far more than any job file needs, so that a data file given by mistake is not read whole.
const MAX_BYTES: u64 = 256 << 10;

pub async fn submit(
    client: &QueryableStateClient,
    file: &Path,
    overrides: Overrides,
    from_savepoint: Option<&str>,
) -> Result<JobReport, Failure> {
    let name = file.display();
    let text = load(file).map_err(|cause| Failure::new(format!("cannot read {name}: {cause}")))?;
    let job = match from_savepoint {
        Some(url) => client.restore_with(&text, url, overrides).await,
        None => client.submit_with(&text, overrides).await,
    };
    let job = job.map_err(|error| Failure::new(format!("cannot submit {name}: {error}")))?;
    if job.status == JobStatus::Failed {
        let cause = job.error.as_deref().unwrap_or("the server does not say why");
        return Err(Failure::new(format!("job '{}' has failed: {cause}", job.name)));
    }
    Ok(job)
}

fn load(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("a job file is at most {}KiB", MAX_BYTES >> 10)));
    }
    let text = decode(&bytes)
        .ok_or_else(|| io::Error::other("it is not UTF-8 or UTF-16 text; save it as UTF-8"))?;
    // A job file from a pipe has no directory of its own, and takes the current one.
    let mut directory = path::absolute(if file.is_file() { file } else { Path::new("-") })?;
    directory.pop();
    anchor_paths(&text, &directory)
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect()
        }
        _ => None,
    };
    let text: String = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    Some(text.trim_start_matches('\u{feff}').to_owned())
}

/// Makes relative paths absolute. Every line keeps its number, so the server's errors fit the
/// user's file. For the same reason, text that is not TOML is left for the server to explain.
fn anchor_paths(text: &str, directory: &Path) -> io::Result<String> {
    let Ok(document) = Document::parse(text) else { return Ok(text.to_owned()) };
    let mut paths: Vec<_> = path_settings(document.as_item())
        .filter_map(|setting| Some((setting.span()?, setting.as_str()?)))
        .filter(|(_, path)| {
            !path.is_empty() && !path.starts_with("s3://") && Path::new(path).is_relative()
        })
        .collect();
    paths.sort_by_key(|(span, _)| span.start);

    let mut anchored = text.to_owned();
    for (span, path) in paths.into_iter().rev() {
        let absolute = directory.join(path);
        let absolute = absolute.to_str().ok_or_else(|| {
            io::Error::other("its directory's name is not UTF-8, so TOML cannot name files there")
        })?;
        let line_breaks = text[span.clone()].matches('\n').count();
        anchored.replace_range(span, &string_literal(absolute, line_breaks));
    }
    Ok(anchored)
}

fn path_settings(root: &Item) -> impl Iterator<Item = &Item> {
    let states = (0..).map_while(|index: usize| root.get("state")?.get(index));
    let sinks = states
        .filter_map(|state| state.get("sink"))
        .flat_map(|sink| (0..).map_while(move |index: usize| sink.get(index)).chain([sink]));
    let named = root
        .get("sources")
        .and_then(Item::as_table_like)
        .into_iter()
        .flat_map(|all| all.iter().map(|(_, it)| it));
    let sources = named
        .chain(root.get("source"))
        .flat_map(|source| source.get("registry").into_iter().chain([source]));
    sources.chain(sinks).flat_map(|table| {
        table
            .get("properties")
            .map(locations)
            .unwrap_or_default()
            .into_iter()
            .chain(["path", "ca", "schema"].into_iter().filter_map(|name| table.get(name)))
    })
}

/// The Kafka properties that name files, such as `ssl.ca.location`, with or without quotes.
fn locations(properties: &Item) -> Vec<&Item> {
    let members = properties.as_table_like().into_iter().flat_map(|table| table.iter());
    members
        .flat_map(|(name, it)| if name.ends_with("location") { vec![it] } else { locations(it) })
        .collect()
}

/// A TOML string that takes up `line_breaks` more lines than one.
fn string_literal(text: &str, line_breaks: usize) -> String {
    // TOML knows all the escapes that this JSON uses, and ignores a line break after a backslash.
    let quoted = to_json(text);
    match line_breaks {
        0 => quoted,
        _ => format!("\"\"\"{}{}\"\"", "\\\n".repeat(line_breaks), &quoted[1..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anchored(text: &str) -> String {
        anchor_paths(text, Path::new("/jobs")).unwrap()
    }

    #[test]
    fn only_the_paths_change_however_they_are_written() {
        for template in [
            "# é\r\n[source]\r\npath  =  @ # data\r\n",
            "source = { type = 'file', path = @ }",
            "source.path = @\npath = 'other'",
            "[[state]]\nsink = { path = @ }\n[source]\npath = @\n[[state]]\n[state.sink]\npath = @",
            "state = [{ name = 'a' }, { sink.path = @ }]",
        ] {
            let expected = template.replace('@', r#""/jobs/in/*.csv""#);
            assert_eq!(anchored(&template.replace('@', "'in/*.csv'")), expected);
        }
    }

    #[test]
    fn what_cannot_be_anchored_is_left_for_the_server() {
        for text in ["source.path = '/a'", "source.path = 3", "source.path = ''", "[source\npath"] {
            assert_eq!(anchored(text), text);
        }
    }

    #[test]
    fn any_directory_name_survives_and_lines_keep_their_numbers() {
        let directory = Path::new("/it's \"a\"\\\n\x7f");
        for text in ["source.path = 'a'\nname = 1", "source.path = '''\na'''\nname = 1"] {
            let anchored = anchor_paths(text, directory).unwrap();
            assert_eq!(anchored.lines().count(), text.lines().count());
            let document = Document::parse(anchored).unwrap();
            assert_eq!(document["source"]["path"].as_str(), directory.join("a").to_str());
        }
    }

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let text = "name = \"Zürich 🚀\"\r\n";
        let marked = format!("\u{feff}{text}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).as_deref(), Some(text));
        }
        assert_eq!(decode(&little[..little.len() - 1]), None);
        assert_eq!(decode(b"name = 'Z\xfcrich'"), None);
    }
}
