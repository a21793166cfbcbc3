//! Every built-in function, with its types and who evaluates it. An argument of another type leaves the
//! call undefined. `delegate` stands where regorus gives the same values as OPA.

use super::{
    Builtin, Call, Outcome, Type, arithmetic, delegate, encoding, glob, json, network, numbers, objects,
    older, patterns, sprintf, strings, time, versions, yaml,
};

const ANY: Type = Type::ANY;
const ARRAY: Type = Type::ARRAY;
const BOOLEAN: Type = Type::BOOLEAN;
const INTEGER: Type = Type::INTEGER;
const NUMBER: Type = Type::NUMBER;
const OBJECT: Type = Type::OBJECT;
const SET: Type = Type::SET;
const STRING: Type = Type::STRING;

const COLLECTION: Type = LIST.or(OBJECT);
const DELIMITERS: Type = ARRAY.of(STRING).or(Type::NULL);
/// Nanoseconds, alone or in an array with a time zone and a layout.
const INSTANT: Type = INTEGER.or(ARRAY);
const LIST: Type = ARRAY.or(SET);
const NUMBERS: Type = LIST.of(NUMBER);
const NUMBER_OR_SET: Type = NUMBER.or(SET);
const PATHS: Type = LIST.of(STRING.or(ARRAY));
const SCALAR: Type = NUMBER.or(STRING).or(BOOLEAN).or(Type::NULL);
const STRINGS: Type = LIST.of(STRING);
const STRING_OR_STRINGS: Type = STRING.or(STRINGS);

const fn builtin(
    name: &'static str,
    parameters: &'static [Type],
    result: Type,
    run: fn(&Call<'_>) -> Outcome,
) -> Builtin {
    Builtin { name, parameters, result, run }
}

pub(super) static BUILTINS: &[Builtin] = &[
    // Operators. `operators.rs` writes the calls.
    builtin("__plus", &[NUMBER, NUMBER], NUMBER, arithmetic::plus),
    builtin("__minus", &[NUMBER_OR_SET, NUMBER_OR_SET], NUMBER_OR_SET, arithmetic::minus),
    builtin("__mul", &[NUMBER, NUMBER], NUMBER, arithmetic::multiply),
    builtin("__div", &[NUMBER, NUMBER], NUMBER, arithmetic::divide),
    builtin("__rem", &[INTEGER, INTEGER], NUMBER, arithmetic::remainder),
    builtin("__and", &[SET, SET], SET, objects::intersection),
    builtin("__or", &[SET, SET], SET, objects::union),
    builtin("__member", &[ANY, ANY], BOOLEAN, objects::is_member),
    builtin("__entry", &[ANY, ANY, ANY], BOOLEAN, objects::is_entry),
    builtin("__collection", &[COLLECTION], COLLECTION, |call| call.value(0).cloned()),
    // Numbers.
    builtin("abs", &[NUMBER], NUMBER, delegate),
    builtin("ceil", &[NUMBER], NUMBER, numbers::to_whole),
    builtin("floor", &[NUMBER], NUMBER, numbers::to_whole),
    builtin("round", &[NUMBER], NUMBER, delegate),
    builtin("sum", &[NUMBERS], NUMBER, arithmetic::sum),
    builtin("product", &[NUMBERS], NUMBER, arithmetic::product),
    builtin("bits.and", &[INTEGER, INTEGER], NUMBER, delegate),
    builtin("bits.or", &[INTEGER, INTEGER], NUMBER, delegate),
    builtin("bits.xor", &[INTEGER, INTEGER], NUMBER, delegate),
    builtin("bits.negate", &[INTEGER], NUMBER, delegate),
    builtin("bits.lsh", &[INTEGER, INTEGER], NUMBER, numbers::shift),
    builtin("bits.rsh", &[INTEGER, INTEGER], NUMBER, numbers::shift),
    builtin("numbers.range", &[INTEGER, INTEGER], ARRAY, delegate),
    builtin("numbers.range_step", &[INTEGER, INTEGER, INTEGER], ARRAY, numbers::range_step),
    builtin("rand.intn", &[STRING, INTEGER], NUMBER, numbers::random),
    builtin("to_number", &[SCALAR], NUMBER, numbers::to_number),
    builtin("format_int", &[NUMBER, NUMBER], STRING, numbers::format_int),
    builtin("units.parse", &[STRING], NUMBER, numbers::parse_units),
    builtin("units.parse_bytes", &[STRING], NUMBER, numbers::parse_bytes),
    // Strings.
    builtin("concat", &[STRING, STRINGS], STRING, delegate),
    builtin("contains", &[STRING, STRING], BOOLEAN, delegate),
    builtin("startswith", &[STRING, STRING], BOOLEAN, delegate),
    builtin("endswith", &[STRING, STRING], BOOLEAN, delegate),
    builtin("indexof", &[STRING, STRING], NUMBER, strings::index_of),
    builtin("indexof_n", &[STRING, STRING], ARRAY, strings::index_of),
    builtin("lower", &[STRING], STRING, strings::lower),
    builtin("upper", &[STRING], STRING, strings::upper),
    builtin("replace", &[STRING, STRING, STRING], STRING, strings::replace),
    builtin("split", &[STRING, STRING], ARRAY, delegate),
    builtin("sprintf", &[STRING, ARRAY], STRING, sprintf::sprintf),
    builtin("strings.any_prefix_match", &[STRING_OR_STRINGS, STRING_OR_STRINGS], BOOLEAN, delegate),
    builtin("strings.any_suffix_match", &[STRING_OR_STRINGS, STRING_OR_STRINGS], BOOLEAN, delegate),
    builtin("strings.count", &[STRING, STRING], NUMBER, delegate),
    builtin("strings.replace_n", &[OBJECT, STRING], STRING, strings::replace_n),
    builtin("strings.reverse", &[STRING], STRING, delegate),
    builtin("substring", &[STRING, INTEGER, INTEGER], STRING, strings::substring),
    builtin("trim", &[STRING, STRING], STRING, delegate),
    builtin("trim_left", &[STRING, STRING], STRING, delegate),
    builtin("trim_right", &[STRING, STRING], STRING, delegate),
    builtin("trim_prefix", &[STRING, STRING], STRING, delegate),
    builtin("trim_suffix", &[STRING, STRING], STRING, delegate),
    builtin("trim_space", &[STRING], STRING, delegate),
    // Patterns.
    builtin("regex.match", &[STRING, STRING], BOOLEAN, patterns::is_match),
    builtin("regex.is_valid", &[ANY], BOOLEAN, patterns::is_valid),
    builtin("regex.find_n", &[STRING, STRING, INTEGER], ARRAY, patterns::find),
    builtin("regex.find_all_string_submatch_n", &[STRING, STRING, INTEGER], ARRAY, patterns::find_groups),
    builtin("regex.replace", &[STRING, STRING, STRING], STRING, patterns::replace),
    builtin("regex.split", &[STRING, STRING], ARRAY, patterns::split),
    builtin("regex.template_match", &[STRING, STRING, STRING, STRING], BOOLEAN, patterns::template_match),
    builtin("glob.match", &[STRING, DELIMITERS, STRING], BOOLEAN, glob::is_match),
    builtin("glob.quote_meta", &[STRING], STRING, glob::quote),
    // Collections.
    builtin("count", &[COLLECTION.or(STRING)], NUMBER, objects::count),
    builtin("max", &[LIST], ANY, objects::extreme),
    builtin("min", &[LIST], ANY, objects::extreme),
    builtin("sort", &[LIST], ARRAY, objects::sort),
    builtin("array.concat", &[ARRAY, ARRAY], ARRAY, delegate),
    builtin("array.reverse", &[ARRAY], ARRAY, delegate),
    builtin("array.slice", &[ARRAY, INTEGER, INTEGER], ARRAY, delegate),
    builtin("intersection", &[SET.of(SET)], SET, delegate),
    builtin("union", &[SET.of(SET)], SET, delegate),
    builtin("object.get", &[OBJECT, ANY, ANY], ANY, delegate),
    builtin("object.keys", &[OBJECT], SET, delegate),
    builtin("object.filter", &[OBJECT, COLLECTION], ANY, delegate),
    builtin("object.remove", &[OBJECT, COLLECTION], ANY, delegate),
    builtin("object.subset", &[COLLECTION, COLLECTION], ANY, objects::subset),
    builtin("object.union", &[OBJECT, OBJECT], ANY, delegate),
    builtin("object.union_n", &[ARRAY.of(OBJECT)], ANY, delegate),
    builtin("graph.reachable", &[OBJECT, LIST], SET, delegate),
    builtin("graph.reachable_paths", &[OBJECT, LIST], SET, objects::reachable_paths),
    builtin("json.filter", &[OBJECT, PATHS], ANY, json::filter),
    builtin("json.remove", &[OBJECT, PATHS], ANY, json::remove),
    builtin("json.patch", &[ANY, ARRAY.of(OBJECT)], ANY, delegate),
    // Encodings.
    builtin("base64.encode", &[STRING], STRING, delegate),
    builtin("base64.decode", &[STRING], STRING, encoding::base64_decode),
    builtin("base64.is_valid", &[ANY], BOOLEAN, encoding::base64_is_valid),
    builtin("base64url.encode", &[STRING], STRING, delegate),
    builtin("base64url.encode_no_pad", &[STRING], STRING, delegate),
    builtin("base64url.decode", &[STRING], STRING, encoding::base64url_decode),
    builtin("crypto.sha256", &[STRING], STRING, encoding::sha256),
    builtin("hex.encode", &[STRING], STRING, delegate),
    builtin("hex.decode", &[STRING], STRING, encoding::hex_decode),
    builtin("urlquery.encode", &[STRING], STRING, encoding::query_encode),
    builtin("urlquery.encode_object", &[OBJECT], STRING, encoding::query_encode_object),
    builtin("urlquery.decode", &[STRING], STRING, encoding::query_decode),
    builtin("urlquery.decode_object", &[STRING], OBJECT, encoding::query_decode_object),
    builtin("json.marshal", &[ANY], STRING, json::marshal),
    builtin("json.marshal_with_options", &[ANY, OBJECT], STRING, json::marshal_with_options),
    builtin("json.unmarshal", &[STRING], ANY, json::unmarshal),
    builtin("json.is_valid", &[ANY], BOOLEAN, json::is_valid),
    builtin("yaml.marshal", &[ANY], STRING, yaml::marshal),
    builtin("yaml.unmarshal", &[STRING], ANY, yaml::unmarshal),
    builtin("yaml.is_valid", &[ANY], BOOLEAN, yaml::is_valid),
    // Time.
    builtin("time.add_date", &[INSTANT, INTEGER, INTEGER, INTEGER], NUMBER, time::add_date),
    builtin("time.clock", &[INSTANT], ARRAY, time::of_instants),
    builtin("time.date", &[INSTANT], ARRAY, time::of_instants),
    builtin("time.weekday", &[INSTANT], STRING, time::of_instants),
    builtin("time.diff", &[INSTANT, INSTANT], ARRAY, time::of_instants),
    builtin("time.format", &[INSTANT], STRING, time::format),
    builtin("time.parse_duration_ns", &[STRING], NUMBER, time::parse_duration),
    builtin("time.parse_ns", &[STRING, STRING], NUMBER, time::parse),
    builtin("time.parse_rfc3339_ns", &[STRING], NUMBER, time::parse_rfc3339),
    // Addresses and versions.
    builtin("net.cidr_contains", &[STRING, STRING], BOOLEAN, network::contains),
    builtin("net.cidr_intersects", &[STRING, STRING], BOOLEAN, network::intersects),
    builtin("net.cidr_expand", &[STRING], SET, network::expand),
    builtin("net.cidr_is_valid", &[ANY], BOOLEAN, network::is_valid),
    builtin("semver.compare", &[STRING, STRING], NUMBER, versions::compare),
    builtin("semver.is_valid", &[ANY], BOOLEAN, versions::is_valid),
    // From the older syntax.
    builtin("any", &[LIST], BOOLEAN, older::any),
    builtin("all", &[LIST], BOOLEAN, older::all),
    builtin("re_match", &[STRING, STRING], BOOLEAN, patterns::is_match),
    builtin("set_diff", &[SET, SET], SET, arithmetic::minus),
    builtin("net.cidr_overlap", &[STRING, STRING], BOOLEAN, network::contains),
    builtin("cast_array", &[LIST], ARRAY, older::cast_array),
    builtin("cast_set", &[LIST], SET, older::cast_set),
    builtin("cast_boolean", &[BOOLEAN], BOOLEAN, older::unchanged),
    builtin("cast_null", &[Type::NULL], Type::NULL, older::unchanged),
    builtin("cast_object", &[OBJECT], OBJECT, older::unchanged),
    builtin("cast_string", &[STRING], STRING, older::unchanged),
    // Types and debugging.
    builtin("is_array", &[ANY], BOOLEAN, delegate),
    builtin("is_boolean", &[ANY], BOOLEAN, delegate),
    builtin("is_null", &[ANY], BOOLEAN, delegate),
    builtin("is_number", &[ANY], BOOLEAN, delegate),
    builtin("is_object", &[ANY], BOOLEAN, delegate),
    builtin("is_set", &[ANY], BOOLEAN, delegate),
    builtin("is_string", &[ANY], BOOLEAN, delegate),
    builtin("type_name", &[ANY], STRING, delegate),
    builtin("trace", &[STRING], BOOLEAN, |_| Ok(true.into())),
];
