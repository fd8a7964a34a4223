//! A verbs provider for QLogic/Marvell FastLinQ adapters.
