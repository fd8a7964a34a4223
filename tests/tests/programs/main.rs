//! Debian's unmodified programs, on the simulator.

mod examples;
mod middleware;
mod perftest;
mod pyverbs;
mod run;
