//! A test's result, and how it is read from the guest's logs. `init.sh` writes the marks.

use anyhow::Result;

const BEGIN: &str = "@@ begin ";
const END: &str = "@@ end ";
/// What the kernel's reports of an oops, a warning, or damaged memory or lists contain.
const KERNEL_FAULTS: [&str; 6] =
    ["BUG", "WARNING:", "Oops", "general protection fault", " corruption", "Kernel panic"];

/// The result of one test.
pub struct Outcome {
    /// `SUITE/TEST`.
    pub name: String,
    /// Why it failed, in a line, if it did.
    pub failure: Option<String>,
    /// What it printed.
    pub output: String,
    /// What the kernel printed meanwhile.
    pub console: String,
}

impl Outcome {
    /// The outcome of a check that was made on the host.
    pub fn of_check(name: &str, result: Result<()>) -> Self {
        let failure = result.err().map(|error| format!("{error:#}"));
        Self { name: name.into(), failure, output: String::new(), console: String::new() }
    }
}

/// How many steps the guest has begun.
pub fn steps_begun(console: &str) -> usize {
    console.matches(BEGIN).count()
}

/// The outcome of the guest's step `step`, unless it never began.
pub fn of_step(step: &str, name: &str, console: &str, output: &str) -> Option<Outcome> {
    let console = section(console, step)?;
    let output = section(output, step).unwrap_or_default();
    let status = console.lines().find_map(|line| line.split_once(END)?.1.split(' ').nth(1));
    let fault = console.lines().find(|line| KERNEL_FAULTS.iter().any(|f| line.contains(f)));
    let console: Vec<_> = console.lines().filter(|line| !line.contains(END)).collect();
    let last_words = output.lines().rfind(|line| !line.is_empty()).or(console.last().copied());
    let failure = match (fault, status) {
        (Some(fault), _) => Some(format!("the kernel reported: {}", fault.trim())),
        (None, Some("0")) => None,
        (None, Some(status)) => {
            Some(last_words.map_or(format!("exit status {status}"), Into::into))
        }
        (None, None) => Some("the guest hung or stopped".into()),
    };
    Some(Outcome { name: name.into(), failure, output: output.into(), console: console.join("\n") })
}

/// The part of `log` from the beginning of `step` to that of the next.
fn section<'a>(log: &'a str, step: &str) -> Option<&'a str> {
    log.split(BEGIN).skip(1).find_map(|part| part.strip_prefix(step)?.strip_prefix('\n'))
}

#[cfg(test)]
mod tests {
    use super::of_step;

    #[test]
    fn each_step_gets_its_own_result() {
        let console = "@@ begin 0\n@@ end 0 0\n\
            @@ begin 1\nWARNING: CPU: 0 PID: 1\n@@ end 1 0\n\
            @@ begin 2\n@@ end 2 1\n\
            @@ begin 10\n";
        let output = "\n@@ begin 2\nfirst\nthe reason\n\n@@ begin 10\n";
        let failure = |step| of_step(step, "test", console, output).map(|o| o.failure);
        let failed = |why: &str| Some(Some(why.into()));
        assert_eq!(failure("0"), Some(None));
        assert_eq!(failure("1"), failed("the kernel reported: WARNING: CPU: 0 PID: 1"));
        assert_eq!(failure("2"), failed("the reason"));
        assert_eq!(failure("10"), failed("the guest hung or stopped"));
        assert_eq!(failure("11"), None);
    }
}
