//! The tests of qedr.ko. `cargo xtask vm-test` runs each in a guest, as `qedr-guest-tests NAME`.
//!
//! `--list` prints their names, each followed by a tab and the symptom that it shows on a driver
//! without its patch. `--answers` prints the kernel's answers to a series of commands, and runs
//! under `qedr-sim` as well. `--prepare` runs once after each boot. `--load` only loads the driver.

mod answers;
mod memory;
mod network;
mod pair;
mod patches;
mod programs;
mod rig;
mod timing;
mod uverbs;
mod verbs;

use anyhow::{Context, Result, bail, ensure};
use rig::{Body, Provider, Rig, Setup};
use std::env;
use std::process::{Command, ExitCode};

struct Test {
    name: String,
    setup: Setup,
    body: Body,
    symptom: &'static str,
}

fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add = |name, setup, body| tests.push(Test { name, setup, body, symptom: "" });
    for base in [Setup::ROCE, Setup::IWARP] {
        let protocol = if base.iwarp { "iwarp" } else { "roce" };
        for (dpm, mode) in [(true, "dpm"), (false, "no-dpm")] {
            let name = format!("{protocol}/{mode}");
            for (provider, who) in [(Provider::Ours, "ours"), (Provider::Stock, "stock")] {
                let setup = Setup { dpm, provider, ..base };
                add(format!("{name}/{who}/verbs"), setup, verbs::everything as Body);
                add(format!("{name}/{who}/programs"), setup, programs::move_data);
            }
            add(format!("{name}/answers"), Setup { dpm, ..base }, |_| answers::print());
        }
        add(format!("{protocol}/qedrctl-check"), base, programs::qedrctl_check);
    }
    add("roce/ud".into(), Setup::ROCE, programs::datagrams);
    add("iwarp/ipv6".into(), Setup::IWARP, programs::over_ipv6);
    add("iwarp/no-listener".into(), Setup::IWARP, programs::no_listener);
    add("iwarp/reject".into(), Setup::IWARP, patches::connections::reject);
    add("timing/reg-mr".into(), Setup::ROCE, timing::reg_mr);
    tests.extend(patches::TESTS.iter().map(|&(name, setup, body, symptom)| Test {
        name: format!("patch/{name}"),
        setup,
        body,
        symptom,
    }));
    tests
}

fn find(name: &str) -> Result<Test> {
    let test = tests().into_iter().find(|test| test.name == name);
    test.with_context(|| format!("there is no test {name}: see --list"))
}

/// Runs a test on freshly loaded modules. Its body gets a process of its own, because librdmacm
/// never closes a device, and qedr can't be unloaded while one is open.
fn supervise(test: &Test) -> Result<ExitCode> {
    let rig = Rig { setup: test.setup };
    rig.load()?;
    let mut body = Command::new(env::current_exe()?);
    body.args(["--body", &test.name]).env("RDMAV_DRIVERS", test.setup.provider.driver());
    let status = body.status()?;
    if status.code() == Some(1) {
        // It has said why.
        return Ok(ExitCode::FAILURE);
    }
    ensure!(status.success(), "the test ended with {status}");
    rig.unload()?;
    Ok(ExitCode::SUCCESS)
}

fn run(arguments: &[&str]) -> Result<ExitCode> {
    match *arguments {
        ["--list"] => tests().iter().for_each(|test| println!("{}\t{}", test.name, test.symptom)),
        ["--prepare"] => network::prepare()?,
        ["--load"] => Rig { setup: Setup::ROCE }.load()?,
        ["--answers"] => answers::print()?,
        ["--body", name] => {
            let Test { setup, body, .. } = find(name)?;
            let rig = Rig { setup };
            // A complaint often explains the body's own error.
            body(&rig).inspect_err(|_| rig.check_complaints().unwrap_or_else(report))?;
        }
        [name] => return supervise(&find(name)?),
        _ => bail!("usage: qedr-guest-tests --list | --prepare | --load | --answers | NAME"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints an error on one line, because the last line is taken as the reason for a failure.
fn report(error: anyhow::Error) {
    eprintln!("{error:#}");
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    run(&arguments).map_err(report).unwrap_or(ExitCode::FAILURE)
}
