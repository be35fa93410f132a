//! The list of what a plugin offers.

use crate::committer::Steps;
use crate::driver::{self, Drive, Handle};
use crate::processor::needs_sorted_input;
use crate::services::warn_if_config_unread;
use crate::stream::{self, Windowing};
use crate::{AsyncProcessor, Reading, StreamProcessor, WindowProcessor};
use crate::{Committer, Context, Error, FromTask, Group, Processor, Record, Result, Source};

/// Lists what the plugin offers. Use it once, at the root of a `cdylib` crate.
///
/// Each entry is `KIND NAME`, or `KIND NAME = ITEM` where the function or type has another name.
/// A job file refers to it as `PLUGIN.NAME`.
///
/// | Kind | The item is |
/// |---|---|
/// | `map` | `fn(value: V, out: &mut O) -> Result`, called for each record |
/// | `map_keyed` | `fn(key: K, value: V, out: &mut O) -> Result`, called for each record |
/// | `reduce` | `fn(key: K, values: Values<V>, out: &mut O) -> Result`, called for each key |
/// | `processor` | a type that implements [`Processor`] |
/// | `stream` | a type that implements [`StreamProcessor`] |
/// | `windows` | a type that implements [`WindowProcessor`] |
/// | `async` | a type that implements [`AsyncProcessor`] |
/// | `source` | `fn(split: &[u8], position: &mut P, out: &mut O) -> Result<Reading>`, called again and again for each [opaque split](crate::Split::opaque) |
/// | `initializer` | `fn(source: &mut Source) -> Result` |
/// | `committer` | a type that implements [`Committer`] |
/// | `manager` | `fn(vertex: &mut Vertex, state: &mut S) -> Result`; see [`Vertex`](crate::Vertex) |
///
/// `K` and `V` are any [`Decode`](crate::Decode) types, and `O` is any [`FromTask`] type.
/// A position `P` starts as its default, and is checkpointed with what has been emitted.
/// The macro also defines the constant `PLUGIN`, a [`Plugin`], for unit tests.
#[macro_export]
macro_rules! plugin {
    ($($kind:ident $name:ident $(= $item:path)?),+ $(,)?) => {
        /// What this plugin offers.
        pub const PLUGIN: $crate::Plugin =
            $crate::Plugin::new(&[$($crate::__offer!($kind $name $(= $item)?)),+]);

        #[cfg(target_family = "wasm")]
        const _: () = {
            struct ThisPlugin;
            impl $crate::__private::Offers for ThisPlugin {
                const PLUGIN: $crate::Plugin = PLUGIN;
            }
            type Exports = $crate::__private::Exports<ThisPlugin>;
            $crate::__private::bindings::__export_plugin!(
                Exports with_types_in $crate::__private::bindings
            );
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __offer {
    ($kind:ident $name:ident) => {
        $crate::__offer!($kind $name = $name)
    };
    (map $name:ident = $function:path) => {
        $crate::__private::Offer::function(stringify!($name), false, $crate::__private::map_streams(&|record, out| {
            $function(record.value()?, out)
        }), || {
            $crate::__private::open_map(#[inline(always)] |record, out| $function(record.value()?, out))
        })
    };
    (map_keyed $name:ident = $function:path) => {
        $crate::__private::Offer::function(stringify!($name), false, $crate::__private::map_streams(&|record, out| {
            $function(record.key()?, record.value()?, out)
        }), || {
            $crate::__private::open_map(#[inline(always)] |record, out| {
                $function(record.key()?, record.value()?, out)
            })
        })
    };
    (reduce $name:ident = $function:path) => {
        $crate::__private::Offer::function(stringify!($name), true, $crate::__private::reduce_streams(&|group, out| {
            $function(group.key()?, group.values(), out)
        }), || {
            $crate::__private::open_reduce(#[inline(always)] |group, out| {
                $function(group.key()?, group.values(), out)
            })
        })
    };
    (processor $name:ident = $type:path) => {
        $crate::__private::Offer::processor::<$type>(stringify!($name))
    };
    (stream $name:ident = $type:path) => {
        $crate::__private::Offer::stream::<$type>(stringify!($name))
    };
    (windows $name:ident = $type:path) => {
        $crate::__private::Offer::windows::<$type>(stringify!($name))
    };
    (async $name:ident = $type:path) => {
        $crate::__private::Offer::asynchronous::<$type>(stringify!($name))
    };
    (source $name:ident = $function:path) => {
        $crate::__private::Offer::source(stringify!($name), $crate::__private::source_streams(&$function), || {
            $crate::__private::open_source($function)
        })
    };
    (initializer $name:ident = $function:path) => {
        $crate::__private::Offer::initializer(stringify!($name), $function)
    };
    (committer $name:ident = $type:path) => {
        $crate::__private::Offer::committer::<$type>(stringify!($name))
    };
    (manager $name:ident = $function:path) => {
        $crate::__private::Offer::manager(stringify!($name), |state| {
            $crate::__private::manage(state, $function)
        })
    };
    ($kind:ident $name:ident = $item:path) => {
        compile_error!(concat!(
            "`", stringify!($kind), "` is not a kind of offer; use map, map_keyed, reduce, ",
            "processor, stream, windows, async, source, initializer, committer or manager"
        ))
    };
}

/// What [`plugin!`] lists.
#[derive(Clone, Copy)]
pub struct Plugin {
    pub(crate) offers: &'static [Offer],
}

/// One entry of [`plugin!`].
pub struct Offer {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
}

type Open = fn() -> Result<Box<dyn Drive>>;
/// From the state that the last call left to the next.
type Manage = fn(&[u8]) -> Result<Vec<u8>>;

pub(crate) enum Kind {
    /// `manner` is the trait that says how it is to be fed, if not record by record.
    Processor {
        manner: Option<&'static str>,
        streams: bool,
        open: Open,
    },
    Initializer(fn(&mut Source) -> Result),
    Committer(Steps),
    Manager(Manage),
}

impl Offer {
    /// A processor that `open` starts.
    pub const fn function(name: &'static str, grouped: bool, streams: bool, open: Open) -> Self {
        let manner = if grouped { Some("grouped") } else { None };
        Self { name, kind: Kind::Processor { manner, streams, open } }
    }

    /// A processor that reads its own splits.
    pub const fn source(name: &'static str, streams: bool, open: Open) -> Self {
        Self { name, kind: Kind::Processor { manner: Some("source"), streams, open } }
    }

    /// A processor with many records pending.
    pub const fn asynchronous<P: AsyncProcessor>(name: &'static str) -> Self {
        let open = crate::asynchronous::open::<P>;
        Self { name, kind: Kind::Processor { manner: Some("async"), streams: P::STREAMS, open } }
    }

    /// A processor whose fields are checkpointed.
    pub const fn stream<P: StreamProcessor>(name: &'static str) -> Self {
        Self::function(name, false, true, stream::open::<P>)
    }

    /// A processor of windows.
    pub const fn windows<P: WindowProcessor>(name: &'static str) -> Self {
        Self::function(name, false, true, || driver::open(Windowing::<P>::open))
    }

    /// A processor that is a type.
    pub const fn processor<P: Processor>(name: &'static str) -> Self {
        Self::function(name, P::GROUPED, P::STREAMS, || driver::open(P::open))
    }

    /// An initializer.
    pub const fn initializer(name: &'static str, run: fn(&mut Source) -> Result) -> Self {
        Self { name, kind: Kind::Initializer(run) }
    }

    /// A committer.
    pub const fn committer<C: Committer>(name: &'static str) -> Self {
        Self { name, kind: Kind::Committer(Steps::of::<C>()) }
    }

    /// A manager.
    pub const fn manager(name: &'static str, run: Manage) -> Self {
        Self { name, kind: Kind::Manager(run) }
    }
}

impl Plugin {
    #[doc(hidden)]
    pub const fn new(offers: &'static [Offer]) -> Self {
        Self { offers }
    }

    pub(crate) fn open(self, name: &str) -> Result<Box<dyn Drive>> {
        self.find("processor", name, |kind| match kind {
            Kind::Processor { open, .. } => Some(open),
            _ => None,
        })?()
    }

    pub(crate) fn initialize(self, name: &str) -> Result {
        let run = self.find("initializer", name, |kind| match kind {
            Kind::Initializer(run) => Some(run),
            _ => None,
        })?;
        run(&mut Source::new()).map(|()| warn_if_config_unread())
    }

    pub(crate) fn committer(self, name: &str) -> Result<&'static Steps> {
        self.find("committer", name, |kind| match kind {
            Kind::Committer(steps) => Some(steps),
            _ => None,
        })
    }

    pub(crate) fn manage(self, name: &str, state: &[u8]) -> Result<Vec<u8>> {
        self.find("manager", name, |kind| match kind {
            Kind::Manager(run) => Some(run),
            _ => None,
        })?(state)
    }

    fn find<T>(self, kind: &str, name: &str, pick: fn(&'static Kind) -> Option<T>) -> Result<T> {
        let mut named = self.offers.iter().filter(|offer| offer.name == name);
        (named.find_map(|offer| pick(&offer.kind)))
            .ok_or_else(|| Error::fatal(format_args!("the plugin has no {kind} named `{name}`")))
    }
}

/// Whether a `map` may be checkpointed.
pub const fn map_streams<O: FromTask>(_: &impl Fn(Record<'_>, &mut O) -> Result) -> bool {
    O::STREAMS
}

/// Whether a `reduce` may be.
pub const fn reduce_streams<O: FromTask>(_: &impl Fn(Group<'_>, &mut O) -> Result) -> bool {
    O::STREAMS
}

/// Whether a `source` may be.
pub const fn source_streams<P, O: FromTask>(
    _: &impl Fn(&[u8], &mut P, &mut O) -> Result<Reading>,
) -> bool {
    O::STREAMS
}

/// Starts a processor that calls `function` for each record.
pub fn open_map<O: FromTask>(
    function: impl Fn(Record<'_>, &mut O) -> Result + 'static,
) -> Result<Box<dyn Drive>> {
    driver::open(|task| Ok(Map { function, out: O::from_task(task)? }))
}

/// Starts a processor that calls `function` for each key.
pub fn open_reduce<O: FromTask>(
    function: impl Fn(Group<'_>, &mut O) -> Result + 'static,
) -> Result<Box<dyn Drive>> {
    driver::open(|task| {
        if let Some(input) = task.inputs().iter().find(|input| !input.is_sorted()) {
            return Err(needs_sorted_input())
                .context(format_args!("`{}` is not sorted", input.name()));
        }
        Ok(Reduce { function, out: O::from_task(task)? })
    })
}

struct Map<F, O> {
    function: F,
    out: O,
}

impl<F: Fn(Record<'_>, &mut O) -> Result, O> Handle for Map<F, O> {
    #[inline(always)]
    fn record(&mut self, record: Record<'_>) -> Result {
        (self.function)(record, &mut self.out)
    }

    #[inline(always)]
    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }
}

struct Reduce<F, O> {
    function: F,
    out: O,
}

impl<F: Fn(Group<'_>, &mut O) -> Result, O: FromTask> Handle for Reduce<F, O> {
    fn record(&mut self, _: Record<'_>) -> Result {
        Err(needs_sorted_input())
    }

    #[inline(always)]
    fn group(&mut self, group: Group<'_>) -> Result {
        // It may have put some of the values in there by the time that it fails.
        if !O::STREAMS {
            crate::culprit::note_effect();
        }
        (self.function)(group, &mut self.out)
    }
}
