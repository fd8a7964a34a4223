//! The setups that the test adapters can run.

use crate::{Context, Interface, pair::*};

fn is_iwarp() -> bool {
    Context::open("qedr0").unwrap().is_iwarp()
}

/// The most inline data that the simulated adapters' protocol takes.
pub fn inline_limit() -> u32 {
    if is_iwarp() { 128 } else { 256 }
}

impl Setup {
    /// The default, through each interface.
    pub fn interfaces() -> [Self; 2] {
        [Interface::Classic, Interface::Extended]
            .map(|interface| Self { interface, ..Self::default() })
    }

    /// The default, through each interface and on each transport that the adapter has.
    pub fn all() -> Vec<Self> {
        let iwarp = is_iwarp();
        let transports = [Transport::Rc, Transport::Srq, Transport::Xrc];
        let transports = transports.into_iter().filter(|&kind| !(iwarp && kind == Transport::Xrc));
        let setups = |transport| Self::interfaces().map(|setup| Self { transport, ..setup });
        transports.flat_map(setups).collect()
    }

    /// Opens both adapters, and makes everything but the QPs.
    pub fn nodes(&self) -> (Node, Node) {
        (Node::open(0, self), Node::open(u8::from(!self.loopback), self))
    }

    /// Makes the pair, and leaves its QPs in the RESET state.
    pub fn create(&self) -> Pair {
        let (a, b) = self.nodes();
        Pair::between(&a, &b)
    }

    /// Makes the pair and connects it.
    pub fn connect(&self) -> Pair {
        // A failing test's output then says which of its setups it was on.
        println!("{:?} over {:?}", self.interface, self.transport);
        self.create().connected()
    }
}
