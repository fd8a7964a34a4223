//! The types of the functions that the provider calls, and of those that it is called through.
//!
//! bindgen reads the C side. Both sides are then reduced to what a call depends on: each scalar's
//! width and sign, and the name of what each pointer leads to.

use crate::{INCLUDES, Release, releases};
use rdma_core_sys::private::*;
use std::any::type_name;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use syn::{
    FnArg, ForeignItem, GenericArgument, Item, PathArguments, PathSegment, ReturnType, Type,
};

/// The arguments' types, and then the result's.
type Signature = Vec<String>;

/// Type aliases by name.
#[derive(Default)]
struct Aliases(BTreeMap<String, Type>);

impl Aliases {
    fn reduce(&self, of: &Type) -> String {
        let name = match of {
            Type::Ptr(pointer) => return format!("*{}", self.reduce(&pointer.elem)),
            Type::Reference(pointer) => return format!("*{}", self.reduce(&pointer.elem)),
            Type::Path(path) => {
                let last = path.path.segments.last().unwrap();
                let inner = || self.reduce(type_arguments(last).next().unwrap());
                match last.ident.to_string() {
                    // The provider's names for a pointer to an object, and for one that may be null.
                    name if name == "Live" => return format!("*{}", inner()),
                    name if name == "Option" && is_pointer(type_arguments(last)) => return inner(),
                    name => name,
                }
            }
            _ => panic!("a kind of type that no signature had before"),
        };
        let plain = match name.as_str() {
            "c_int" => "i32",
            "c_uint" => "u32",
            "c_uchar" => "u8",
            "c_ulong" | "c_ulonglong" | "usize" => "u64",
            other => other,
        };
        self.0.get(plain).map_or(plain.to_owned(), |alias| self.reduce(alias))
    }

    fn signature<'a>(&self, inputs: impl Iterator<Item = &'a Type>, out: &ReturnType) -> Signature {
        let result = match out {
            ReturnType::Default => "()".to_owned(),
            ReturnType::Type(_, result) => self.reduce(result),
        };
        inputs.map(|input| self.reduce(input)).chain([result]).collect()
    }

    fn of_function(&self, function: &syn::Signature) -> Signature {
        let inputs = function.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) => Some(&*input.ty),
            FnArg::Receiver(_) => None,
        });
        self.signature(inputs, &function.output)
    }

    /// Of a function pointer, optional or not.
    fn of_pointer(&self, pointer: &Type) -> Option<Signature> {
        match pointer {
            Type::BareFn(f) => Some(self.signature(f.inputs.iter().map(|arg| &arg.ty), &f.output)),
            Type::Path(path) => self.of_pointer(type_arguments(path.path.segments.last()?).next()?),
            _ => None,
        }
    }
}

fn is_pointer<'a>(mut types: impl Iterator<Item = &'a Type>) -> bool {
    !matches!(types.next(), Some(Type::BareFn(_)))
}

/// The `A` and `B` of `Name<A, B>`.
fn type_arguments(name: &PathSegment) -> impl Iterator<Item = &Type> {
    let arguments = match &name.arguments {
        PathArguments::AngleBracketed(generic) => Some(&generic.args),
        _ => None,
    };
    arguments.into_iter().flatten().filter_map(|argument| match argument {
        GenericArgument::Type(argument) => Some(argument),
        _ => None,
    })
}

/// What one release declares.
#[derive(Default)]
struct Declared {
    functions: BTreeMap<String, Signature>,
    /// The members of `verbs_context_ops` and `verbs_device_ops`.
    callbacks: BTreeMap<String, Signature>,
}

impl Declared {
    fn by(release: &Release) -> Self {
        let bindings = bindgen::builder()
            .header_contents("private.h", INCLUDES)
            .clang_arg(format!("-I{}", release.headers.display()))
            .allowlist_function("_*(ibv|verbs)_.*")
            .layout_tests(false)
            .formatter(bindgen::Formatter::None)
            .generate()
            .unwrap();
        let items = syn::parse_file(&bindings.to_string()).unwrap().items;
        let aliases = items.iter().filter_map(|item| match item {
            Item::Type(alias) => Some((alias.ident.to_string(), (*alias.ty).clone())),
            _ => None,
        });
        let aliases = Aliases(aliases.collect());

        let mut declared = Self::default();
        for item in &items {
            match item {
                Item::ForeignMod(block) => {
                    declared.functions.extend(block.items.iter().filter_map(|item| match item {
                        ForeignItem::Fn(f) => {
                            Some((f.sig.ident.to_string(), aliases.of_function(&f.sig)))
                        }
                        _ => None,
                    }));
                }
                Item::Struct(s)
                    if s.ident == "verbs_context_ops" || s.ident == "verbs_device_ops" =>
                {
                    declared.callbacks.extend(s.fields.iter().filter_map(|field| {
                        Some((field.ident.as_ref()?.to_string(), aliases.of_pointer(&field.ty)?))
                    }));
                }
                _ => {}
            }
        }
        declared
    }
}

/// Whether a call through `ours` suits `theirs`. Our `void *` stands for any pointer, and a
/// `verbs_mr` starts with its `ibv_mr`.
fn agree(ours: &[String], theirs: &[String]) -> bool {
    let suits = |(ours, theirs): (&String, &String)| {
        let is_opaque = ours == "*c_void" && theirs.starts_with('*');
        ours == theirs || is_opaque || (ours == "*ibv_mr" && theirs == "*verbs_mr")
    };
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(suits)
}

fn signature_of<F>() -> Signature {
    Aliases::default().of_pointer(&syn::parse_str(type_name::<F>()).unwrap()).unwrap()
}

fn of_field<F>(_: fn(&Functions) -> F) -> Signature {
    signature_of::<F>()
}

fn of_variant<F>(_: fn(F) -> GetContext) -> Signature {
    signature_of::<F>()
}

/// The pattern has no `..`, so a function that is added without being named here won't compile.
macro_rules! fields {
    ($($name:ident)*) => {{
        let _ = |Functions { $($name: _),* }| ();
        vec![$((stringify!($name).to_owned(), of_field(|all| all.$name))),*]
    }};
}

/// Everything that we call in `release`, by name.
fn called(release: &Release) -> Vec<(String, Signature)> {
    let mut called = fields! {
        _verbs_init_and_alloc_context verbs_uninit_context verbs_set_ops ibv_cmd_query_device_any
        ibv_cmd_query_port ibv_cmd_alloc_pd ibv_cmd_dealloc_pd ibv_cmd_reg_mr ibv_cmd_dereg_mr
        ibv_cmd_open_xrcd ibv_cmd_close_xrcd ibv_cmd_create_cq ibv_cmd_destroy_cq
        ibv_cmd_create_srq_ex ibv_cmd_create_srq ibv_cmd_modify_srq ibv_cmd_query_srq
        ibv_cmd_destroy_srq ibv_cmd_create_qp_ex ibv_cmd_open_qp ibv_cmd_query_qp
        ibv_cmd_modify_qp ibv_cmd_destroy_qp
    };
    let get_context = if release.generation.get_context_takes_fds {
        of_variant(GetContext::WithFds)
    } else {
        of_variant(GetContext::Plain)
    };
    let mut reg_dmabuf_mr = signature_of::<RegDmabufMr>();
    if release.number < 54 {
        // It ignores the last argument, which it does not have yet.
        reg_dmabuf_mr.remove(reg_dmabuf_mr.len() - 2);
    }
    let register = format!("verbs_register_driver_{}", release.generation.abi);
    called.extend([
        (register, signature_of::<RegisterDriver>()),
        ("ibv_cmd_get_context".to_owned(), get_context),
        ("ibv_dontfork_range".to_owned(), signature_of::<ForkRange>()),
        ("ibv_dofork_range".to_owned(), signature_of::<ForkRange>()),
        ("ibv_query_gid".to_owned(), signature_of::<QueryGid>()),
        ("_ibv_query_gid_ex".to_owned(), signature_of::<QueryGidEx>()),
    ]);
    let has_dmabuf = release.generation.slot("reg_dmabuf_mr").is_some();
    called.extend(has_dmabuf.then(|| ("ibv_cmd_reg_dmabuf_mr".to_owned(), reg_dmabuf_mr)));
    called
}

/// The C functions in the provider's source at `path`, since it exports none.
fn c_functions(path: &Path) -> Vec<(String, Signature)> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| c_functions(&entry.unwrap().path())).collect();
    }
    let items = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items;
    let functions = items.iter().filter_map(|item| match item {
        Item::Fn(f) if f.sig.abi.is_some() => {
            Some((f.sig.ident.to_string(), Aliases::default().of_function(&f.sig)))
        }
        Item::Const(constant) => {
            Some((constant.ident.to_string(), of_alias(&constant.ty, &items)?))
        }
        _ => None,
    });
    functions.collect()
}

/// The signature of `Alias<A, B>`, if `items` define that as a function pointer.
fn of_alias(used: &Type, items: &[Item]) -> Option<Signature> {
    let Type::Path(used) = used else { return None };
    let used = used.path.segments.last()?;
    let alias = items.iter().find_map(|item| match item {
        Item::Type(alias) if alias.ident == used.ident => Some(alias),
        _ => None,
    })?;
    let parameters = alias.generics.type_params().map(|parameter| parameter.ident.to_string());
    Aliases(parameters.zip(type_arguments(used).cloned()).collect()).of_pointer(&alias.ty)
}

#[test]
#[ignore = "needs the headers that cargo xtask test generations fetches"]
fn every_function_and_callback_matches() {
    let provider_functions =
        c_functions(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../provider/ffi"));
    for release in releases() {
        let (declared, number) = (Declared::by(&release), release.number);
        let compare = |name: &str, ours: &Signature, theirs: &Signature| {
            assert!(agree(ours, theirs), "{name} in {number} is {theirs:?}, not {ours:?}");
        };
        for (name, ours) in called(&release) {
            compare(&name, &ours, declared.functions.get(&name).expect(&name));
        }
        // Each callback has its op's name.
        let callbacks = provider_functions.iter().filter_map(|(name, ours)| {
            declared.callbacks.get(name).map(|theirs| compare(name, ours, theirs))
        });
        let (found, due) = (callbacks.count(), if number == 33 { 37 } else { 38 });
        assert!(
            found >= due,
            "only {found} of {due} callbacks were found in the provider's source"
        );

        let forms = [of_variant(GetContext::Plain), of_variant(GetContext::WithFds)];
        let fitting =
            forms.iter().filter(|form| agree(form, &declared.functions["ibv_cmd_get_context"]));
        assert_eq!(fitting.count(), 1, "the comparison tells the two forms apart");
    }
}
