//! The manual is right: its walk-throughs are followed, and on every page the commands, job files and
//! links are checked.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use qstate_tests::{Launch, Process, Server, binaries, eventually, repository};
use tempfile::TempDir;

use crate::fixtures::{copy_tree, files_under};

/// A fenced block, with the text that leads up to it.
struct Block {
    before: String,
    language: String,
    text: String,
}

impl Block {
    fn all_in(page: &Path) -> Vec<Self> {
        let text = fs::read_to_string(repository().join(page)).unwrap();
        let parts = Vec::from_iter(text.split("```"));
        let block = |[before, fenced]: &[&str; 2]| {
            let (language, text) = fenced.split_once('\n').unwrap();
            Self {
                before: before.replace('\n', " "),
                language: language.into(),
                text: text.replace("\\\n", ""),
            }
        };
        parts.as_chunks().0.iter().map(block).collect()
    }

    /// Each command, with what it prints if that is shown.
    fn commands(&self) -> Vec<(&str, Option<&str>)> {
        match &*self.language {
            "sh" => {
                self.text.lines().map(|line| (line.split(" # ").next().unwrap(), None)).collect()
            }
            "console" => {
                let steps =
                    self.text[2..].split("\n$ ").map(|it| it.split_once('\n').unwrap_or((it, "")));
                steps.map(|(command, output)| (command, Some(output))).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn pages() -> Vec<PathBuf> {
    let under = |top: &'static str| {
        files_under(&repository().join(top)).into_iter().map(move |it| Path::new(top).join(it))
    };
    let pages = under("docs")
        .chain(under("examples"))
        .filter(|it| it.extension().is_some_and(|it| it == "md"));
    pages.chain(["README.md", "CONTRIBUTING.md"].map(PathBuf::from)).collect()
}

/// `…` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| text.char_indices().any(|(at, _)| matches(rest, &text[at..])))
}

/// Does what a page says, in a directory of its own and on free ports, and returns how many commands
/// that was. It ends before the paragraph that has `until`.
fn follow(page: &str, until: &str) -> usize {
    let (home, mut server, mut count) = (TempDir::new().unwrap(), None::<Server>, 0);
    copy_tree(&repository().join("examples"), &home.path().join("examples"));
    for block in Block::all_in(page.as_ref()).iter().take_while(|it| !it.before.contains(until)) {
        if block.language == "toml" {
            let name = block.before.rsplit_once(" as `").expect("the job is saved").1;
            fs::write(home.path().join(name.split('`').next().unwrap()), &block.text).unwrap();
        }
        for (command, shown) in block.commands().into_iter().filter(|it| !it.0.starts_with("make "))
        {
            let command = command.replace("target/release/", "");
            count += 1;
            if let Some(arguments) = command.strip_prefix("qstate-server run") {
                drop(server.take());
                let launch =
                    Launch::run().resp().flag("--data-dir", home.path().join("data").display());
                let files = arguments.split(' ').filter(|it| it.ends_with(".toml"));
                server = Some(
                    files
                        .fold(launch, |launch, it| launch.arg(home.path().join(it).display()))
                        .start(),
                );
                continue;
            }
            let run = || shell(&command, home.path(), server.as_ref());
            let is_shown =
                |output: &str| shown.is_none_or(|it| matches(it.trim_end(), output.trim_end()));
            // A job that reads a file may not be done with it yet.
            eventually(&format!("`{command}` prints {shown:?}"), || {
                match Process::run(&mut run()) {
                    output if output.status.success() && is_shown(&output.stdout) => Ok(()),
                    output
                        if command.starts_with("qstate get")
                            || !command.contains(" -d ") && command.starts_with("curl") =>
                    {
                        Err(output.stdout)
                    }
                    output => panic!("`{command}` printed {}{}", output.stdout, output.stderr),
                }
            });
        }
    }
    count
}

fn shell(command: &str, home: &Path, server: Option<&Server>) -> Command {
    let (mut bash, mut command) =
        (Command::new("bash"), command.replace("curl ", "curl -fsS --noproxy '*' "));
    if let Some(server) = server {
        let http = server.http.address().to_string();
        command = command.replace("localhost:8081", &http).replace("127.0.0.1:8081", &http);
        command = command
            .replace("redis-cli -p 6379", &format!("\"$REDIS_CLI\" -p {}", server.resp().port()));
        bash.env("QSTATE_SERVER", server.native.to_string());
    }
    bash.env("PATH", format!("{}:{}", binaries().display(), env::var("PATH").unwrap()));
    bash.current_dir(home).args(["-c", &command]);
    bash
}

#[test]
fn the_walk_throughs_work_as_written() {
    for (page, until) in [
        ("README.md", "## Manual"),
        ("docs/tutorial.md", "## Next"),
        ("docs/training.md", "## Next"),
        ("docs/migrating.md", "To move in two steps"),
        ("examples/access-log/README.md", "## Credit"),
        ("examples/clicks/README.md", "## Credit"),
        ("examples/flights/README.md", "## The whole table"),
        ("examples/fraud/README.md", "## Credit"),
    ] {
        assert!(follow(page, until) >= 2, "{page} has nothing to follow");
    }
}

#[test]
fn every_command_is_one_that_its_program_takes() {
    let (makefile, mut count) = (fs::read_to_string(repository().join("Makefile")).unwrap(), 0);
    for block in pages().iter().flat_map(|page| Block::all_in(page)) {
        for command in block.commands().into_iter().flat_map(|(line, _)| line.split("&&")) {
            let command = command.replace("target/release/", "");
            match command.split_whitespace().collect::<Vec<_>>()[..] {
                ["make", target, ..] => {
                    assert!(makefile.contains(&format!("\n{target}:")), "{command}")
                }
                // A wrong argument is found before the last one is reached.
                ["qstate" | "qstate-server", ..] => {
                    let asked =
                        format!("TOKEN=secret; {} --help", command.split(" | ").next().unwrap());
                    Process::run(&mut shell(&asked, repository(), None)).success();
                }
                _ => continue,
            }
            count += 1;
        }
    }
    assert!(count > 40, "only {count} commands were found");
}

#[test]
fn every_job_file_and_every_piece_of_one_passes_its_check() {
    const STATE: &str = "[[state]]\nname = 's'\nkey = 'k'\nvalue = 'count(*)'\n";
    const TOPIC: &str = "[source]\ntype = 'kafka'\nbrokers = 'kafka:9092'\ntopic = 't'\n";
    let blocks_in = |language: &'static str| {
        let all = pages().into_iter().flat_map(|page| Block::all_in(&page));
        all.filter(move |it| it.language == language)
    };
    let (blocks, proto) = (blocks_in("toml"), blocks_in("proto").next().unwrap().text);
    let jobs = Vec::from_iter(blocks.flat_map(|Block { text, .. }| {
        match text.split([' ', '\n']).next().unwrap() {
            "name" => vec![text],
            // The tests of teams use it.
            "[[token]]" => vec![],
            "[source.properties]" => vec![format!("name = 'j'\n{TOPIC}{text}{STATE}")],
            table if table.starts_with('[') => vec![format!("name = 'j'\n{text}{STATE}")],
            // Each line is a state's setting.
            _ => Vec::from_iter(text.lines().map(|line| {
                let window = if line.contains("emit") {
                    "window = { type = 'tumbling', size = '1d', allowed_lateness = '0s' }"
                } else {
                    ""
                };
                format!("name = 'j'\ntime.field = 'at'\n{STATE}{line}\n{window}")
            })),
        }
    }));
    assert!(jobs.len() > 15);
    for job in jobs {
        println!("{job}");
        Process::run(&mut Launch::check().job(&job).file("payment.proto", &proto).command())
            .success();
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
        kept.replace(' ', "-").to_lowercase()
    };
    for page in pages().iter().map(|page| repository().join(page)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            let is_there = target.exists()
                && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading));
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}
