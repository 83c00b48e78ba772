//! The Python package: its start, its reads beside redis-py's on Valkey, and its posts beside Beava's.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{EVENTS_PER_SECOND, FEW_CARDS, features};
use crate::peers::board::{Board, Score, Unit};
use crate::peers::systems::beava::Beava;
use crate::peers::systems::valkey::Valkey;
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, provided, scratch_dir};
use crate::table::Target;
use crate::usage::Usage;

const SCRIPT: &str = include_str!("../../../peers/from_python.py");
const ROWS: usize = 1_000_000;

/// The one figure that the script prints.
fn python(arguments: &[&str]) -> Result<f64> {
    let path = [provided("QSTATE_PY")?, provided("REDIS_PY")?].join(":");
    let output = Command::new("python3")
        .env("PYTHONPATH", path)
        .args(["-c", SCRIPT])
        .args(arguments)
        .output()?;
    ensure!(output.status.success(), "Python failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let starts = take_turns(settings.runs, 1, |_| {
        Ok(Score { figure: python(&["start"])?, usage: Usage::default() })
    })?;
    board.add("Python, from a start to the first answer", Unit::Time("ms"), &starts[0], &[]);
    let slowest = starts[0].iter().map(|it| it.figure).fold(0.0, f64::max);
    board.table.check("Python, the slowest start in ms", slowest, Target::Under(1000.0));
    get(settings, board).and_then(|()| post(settings, board))
}

fn get(settings: &Settings, board: &mut Board) -> Result<()> {
    let keys = settings.scaled(FEW_CARDS).to_string();
    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 0 {
            let server = Server::start(&settings.server()?, &[])?;
            return Ok(Score {
                figure: python(&["get", &server.address, &keys])?,
                usage: server.usage()?,
            });
        }
        let valkey = Valkey::start()?;
        Ok(Score {
            figure: python(&["get-valkey", &valkey.address, &keys])?,
            usage: valkey.usage()?,
        })
    })?;
    board.add(
        "Python, one read after another",
        Unit::PerSecond("reads"),
        &scores[0],
        &[("redis-py on Valkey", &scores[1], 1.0)],
    );
    Ok(())
}

fn post(settings: &Settings, board: &mut Board) -> Result<()> {
    let ((events, truth), directory) = (features::draw(settings.scaled(ROWS)), scratch_dir()?);
    let file = directory.path().join("rows.json").display().to_string();
    std::fs::write(&file, format!("[{}]", events.join(",")))?;
    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 0 {
            let server = Server::start(&settings.server()?, &[])?;
            server.block_on(server.client.submit(features::JOB))?;
            let score = Score {
                figure: python(&["post", &server.address, &file])?,
                usage: server.usage()?,
            };
            return truth.check_qstate(&server).map(|()| score);
        }
        let beava = Beava::start()?;
        beava.post("/register", &features::pipeline())?;
        let score =
            Score { figure: python(&["post-beava", &beava.tcp, &file])?, usage: beava.usage()? };
        truth.check_beava(&beava).map(|()| score)
    })?;
    board.add(
        "Python, five features of a list of rows",
        EVENTS_PER_SECOND,
        &scores[0],
        &[("Beava", &scores[1], 3.0)],
    );
    Ok(())
}
