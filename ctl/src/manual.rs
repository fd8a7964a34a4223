//! The man pages and shell completions, made from the command line's definition.

use crate::cli::Cli;
use crate::output::EXIT_CODES;
use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::fs;
use std::path::Path;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/qedrctl"),
    (Shell::Zsh, "zsh/site-functions/_qedrctl"),
    (Shell::Fish, "fish/vendor_completions.d/qedrctl.fish"),
];

/// Writes all of them to their usual places under the data directory `share`.
pub fn generate(share: &Path) -> Result<()> {
    let write = |name: &str, content: Vec<u8>| {
        let path = share.join(name);
        fs::create_dir_all(path.parent().unwrap_or(share))
            .and_then(|()| fs::write(&path, content))
            .with_context(|| format!("writing {}", path.display()))
    };
    let mut command = public_command();
    command.build();
    for page in [&command].into_iter().chain(command.get_subcommands()) {
        let name = page.get_display_name().unwrap_or(page.get_name());
        write(&format!("man/man8/{name}.8"), man_page(page)?)?;
    }
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "qedrctl", &mut script);
        write(name, script)?;
    }
    Ok(())
}

/// The command line without its hidden subcommands, which clap_complete would offer.
fn public_command() -> Command {
    let all = Cli::command();
    Command::new("qedrctl")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .long_about(all.get_long_about().cloned().unwrap_or_default())
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn man_page(command: &Command) -> Result<Vec<u8>> {
    let man = Man::new(command.clone())
        .title(command.get_display_name().unwrap_or(command.get_name()).to_uppercase())
        .section("8")
        .date("\"\"")
        .source(concat!("qedr-rs ", env!("CARGO_PKG_VERSION")))
        .manual("System Administration");
    let mut page = Vec::new();
    man.render(&mut page)?;

    let mut rest = Roff::new();
    rest.control("SH", ["EXIT STATUS"]);
    for (code, meaning) in EXIT_CODES {
        rest.control("TP", []).text([bold(code.to_string())]).text([roman(meaning)]);
    }
    rest.control("SH", ["FILES"]).control("TP", []).text([bold("/etc/libibverbs.d/qedr.driver")]);
    rest.text([roman("Names the providers that libibverbs loads; its last line comes first.")]);
    rest.control("TP", []).text([bold("/etc/ucx/ucx.conf")]);
    rest.text([roman("UCX's settings.")]);
    rest.control("TP", []).text([bold("/etc/openmpi*/openmpi-mca-params.conf")]);
    rest.text([roman("Open MPI's settings.")]);
    rest.control("SH", ["SEE ALSO"]);
    rest.text([bold("qedrctl"), roman("(8), "), bold("ibv_devinfo"), roman("(1)")]);
    rest.to_writer(&mut page)?;
    Ok(page)
}
