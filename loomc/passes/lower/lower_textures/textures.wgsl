// Textures in buffers. The rules for choosing and weighing texels are those of Vulkan's "Image Operations".
//
// A texel is passed as the bits of its four channels. A size has three numbers, of which the first `axes` shrink with
// each mip level. In an array the third counts the layers, and in a cube the faces.

alias Texels = ptr<storage, array<u32>>;

// A format, as `Format.word` of support/textures.py packs it.
const UNORM = 0u;
const SNORM = 1u;
const UINT = 2u;
const SINT = 3u;
const FLOAT = 4u;
fn encoding_of(format: u32) -> u32 { return format & 7; }
fn bits_of(format: u32) -> u32 { return (format >> 3) & 63; }
fn channels_of(format: u32) -> u32 { return format >> 9; }

// A sampler, as `Sampler` of jit/samplers.py packs it. Its low bits are an address mode for each axis.
const CLAMP = 0u;
const MIRROR = 2u;
const LINEAR_MAG = 1u << 6;
const LINEAR_MIN = 1u << 7;
const LINEAR_MIPMAP = 1u << 8;
const IF_LESS = 1u << 9;
const IF_EQUAL = 1u << 10;
const IF_GREATER = 1u << 11;

const XYZ = vec3u(0, 1, 2);
const LARGEST = 0x1.fffffep127f;

// Formats

// The two parts of 1 / (2^bits - 1). A product with the first is exact, so the sum is the quotient without a division.
fn normalized(x: vec4f, bits: u32) -> vec4f {
    const HIGH = vec4(129.0 / 0x4000, 257.0 / 0x10000, 1.0 / 0x8000, 1.0 / 0x10000);
    const LOW = vec4f(1.0 / vec4(127.0, 255.0, 32767.0, 65535.0) - HIGH);
    let which = (bits >> 4) * 3 + select(0u, 1u, bits == 8) + select(0u, 2u, bits == 15);
    return x * vec4f(HIGH)[which] + x * LOW[which];
}

fn decode(words: vec4u, format: u32) -> vec4u {
    let encoding = encoding_of(format);
    let bits = bits_of(format);
    var texel = words;
    if bits < 32 {
        let bytes = (words.xxxx >> vec4u(0, 8, 16, 24)) & vec4u(0xff);
        texel = select((words.xxyy >> vec4u(0, 16, 0, 16)) & vec4u(0xffff), bytes, bits == 8);
        if encoding == SNORM || encoding == SINT {
            texel = bitcast<vec4u>(bitcast<vec4i>(texel << vec4(32 - bits)) >> vec4(32 - bits));
        }
        if encoding <= SNORM {
            texel = bitcast<vec4u>(max(normalized(vec4f(bitcast<vec4i>(texel)), bits - encoding), vec4f(-1)));
        } else if encoding == FLOAT {
            texel = bitcast<vec4u>(vec4(unpack2x16float(words.x), unpack2x16float(words.y)));
        }
    }
    let one = select(bitcast<u32>(1f), 1u, encoding == UINT || encoding == SINT);
    return select(vec4(0, 0, 0, one), texel, vec4u(0, 1, 2, 3) < vec4(channels_of(format)));
}

// Values out of range saturate. The caller drops the channels that the format lacks.
fn encode(texel: vec4u, format: u32) -> vec4u {
    let encoding = encoding_of(format);
    let bits = bits_of(format);
    if bits == 32 { return texel; }
    let floats = bitcast<vec4f>(texel);
    if encoding == FLOAT { return vec4(pack2x16float(floats.xy), pack2x16float(floats.zw), 0, 0); }
    let mask = vec4((1u << bits) - 1);
    let most = vec4i(mask >> vec4u(1));
    var fields = min(texel, mask);
    if encoding == SINT {
        fields = vec4u(clamp(bitcast<vec4i>(texel), -most - 1, most)) & mask;
    } else if encoding == UNORM {
        fields = vec4u(round(min(max(floats, vec4f(0)), vec4f(1)) * vec4f(mask)));
    } else if encoding == SNORM {
        let numbers = select(vec4f(), floats, floats == floats);
        fields = vec4u(vec4i(round(min(max(numbers, vec4f(-1)), vec4f(1)) * vec4f(most)))) & mask;
    }
    if bits == 16 { return vec4(fields.xz | (fields.yw << vec2u(16)), 0, 0); }
    return vec4(fields.x | (fields.y << 8) | (fields.z << 16) | (fields.w << 24), 0, 0, 0);
}

fn fetch(texels: Texels, index: u32, format: u32) -> vec4u {
    let bytes = channels_of(format) * (bits_of(format) >> 3);
    let first = select((index * bytes) >> 2, index * (bytes >> 2), bytes >= 4);
    var words = vec4(texels[first] >> select(((index * bytes) & 3) * 8, 0, bytes >= 4), 0, 0, 0);
    if bytes >= 8 { words.y = texels[first + 1]; }
    if bytes == 16 { words = vec4(words.xy, texels[first + 2], texels[first + 3]); }
    return decode(words, format);
}

// Places

fn level_size(size: vec3u, axes: u32, level: u32) -> vec3u {
    if level == 0 { return size; }
    return select(size, max(size >> vec3(level), vec3u(1)), XYZ < vec3(axes));
}

fn level_start(size: vec3u, axes: u32, level: u32) -> u32 {
    var start = 0u;
    if level > 0 {
        // No texture has 32 levels. Saying so bounds the loop.
        for (var earlier = 0u; earlier < min(level, 32); earlier++) {
            let own = level_size(size, axes, earlier);
            start += own.x * own.y * own.z;
        }
    }
    return start;
}

fn within(size: vec3u, at: vec3u) -> u32 { return (at.z * size.y + at.y) * size.x + at.x; }

fn index_of(size: vec3u, axes: u32, level: u32, at: vec3u) -> u32 {
    return level_start(size, axes, level) + within(level_size(size, axes, level), at);
}

fn wrapped(cell: vec3i, size: vec3i, state: u32) -> vec3u {
    let modes = (vec3(state) >> (2 * XYZ)) & vec3u(3);
    var at = clamp(cell, vec3i(), size - 1);
    if (state & 63) != CLAMP && any(at != cell) {
        let period = select(size, 2 * size, modes == vec3(MIRROR));
        let rest = cell % period;
        let phase = select(rest, rest + period, rest < vec3i());
        at = select(min(phase, 2 * size - 1 - phase), at, modes == vec3(CLAMP));
    }
    return vec3u(at);
}

// Cubes

fn face_of(direction: vec3f) -> u32 {
    let extent = abs(direction);
    let axis = select(u32(extent.y >= extent.x), 2u, extent.z >= max(extent.x, extent.y));
    return 2 * axis + u32(direction[axis] < 0);
}

// The directions of a face's rows, of its columns, and of its centre.
fn basis_of(face: u32) -> mat3x3f {
    let axis = face >> 1;
    let side = select(1f, -1f, (face & 1) == 1);
    let right = select(vec3(select(1, side, axis == 2), 0, 0), vec3(0, 0, -side), axis == 0);
    let down = select(vec3f(0, -1, 0), vec3(0, 0, side), axis == 1);
    return mat3x3(right, down, select(vec3f(), vec3(side), XYZ == vec3(axis)));
}

// A cell that is off its face lies on the next one. Off a corner, it is one of the three texels that meet there.
fn across_edges(cell: vec3i, width: i32) -> vec3u {
    let at = vec3(clamp(cell.xy, vec2i(), vec2(width - 1)), cell.z);
    if all(at == cell) { return vec3u(at); }
    // In half texels from the centre of the cube, where every number is whole.
    let face = u32(cell.z) % 6;
    let leaves = vec2(at.x != cell.x, at.x == cell.x);
    let centre = select(2 * at.xy + 1 - width, (cell.xy - at.xy) * width, leaves);
    let direction = basis_of(face) * vec3f(vec3(centre, width - 1));
    let next = face_of(direction);
    let beside = clamp((vec2i((direction * basis_of(next)).xy) + width - 1) >> vec2u(1), vec2i(), vec2(width - 1));
    return vec3(vec2u(beside), u32(cell.z) - face + next);
}

// Sampling

// Coordinates from 0 to 1, and the layer or the face that they are in.
struct Place { coords: vec3f, slice: u32 }

fn place_of(size: vec3u, is_cube: bool, coords: vec3f, layer: u32) -> Place {
    if !is_cube { return Place(coords, min(layer, size.z - 1)); }
    let face = face_of(coords);
    let local = coords * basis_of(face);
    let flat = clamp(0.5 * (local.xy / local.z) + 0.5, vec2f(0), vec2f(1 - 0x1p-24));
    return Place(vec3(flat, 0), 6 * min(layer, size.z / 6 - 1) + face);
}

// The first cell that a filter reads, and how far the place is from it towards the next.
struct Footprint { cell: vec3i, fraction: vec3f }

fn footprint_of(size: vec3u, axes: u32, place: Place, offset: vec3i, is_linear: bool) -> Footprint {
    let position = clamp(place.coords * vec3f(size) - select(0, 0.5, is_linear), vec3f(-0x1p30), vec3f(0x1p30));
    let is_used = XYZ < vec3(axes);
    let cell = select(vec3(0, 0, i32(place.slice)), vec3i(floor(position)) + offset, is_used);
    return Footprint(cell, select(vec3f(), position - floor(position), is_used & vec3(is_linear)));
}

fn tap(
    texels: Texels, size: vec3u, is_cube: bool, format: u32, state: u32, compares: bool, reference: f32,
    start: u32, cell: vec3i,
) -> vec4u {
    var at: vec3u;
    if is_cube { at = across_edges(cell, i32(size.x)); } else { at = wrapped(cell, vec3i(size), state); }
    let texel = fetch(texels, start + within(size, at), format);
    if !compares { return texel; }
    let depth = bitcast<f32>(texel.x);
    let given = select(reference, saturate(reference), encoding_of(format) == UNORM);
    let order = select(select(IF_GREATER, IF_EQUAL, given == depth), IF_LESS, given < depth);
    return vec4(bitcast<u32>(f32((state & order) != 0)));
}

fn gather(
    texels: Texels, size: vec3u, axes: u32, is_cube: bool, format: u32,
    state: u32, compares: bool, reference: f32, coords: vec3f, layer: u32, offset: vec3i, component: u32,
) -> vec4u {
    let first = footprint_of(size, axes, place_of(size, is_cube, coords, layer), offset, true).cell;
    var found = vec4u();
    for (var corner = 0; corner < 4; corner++) {
        let cell = first + vec3(((corner + 1) >> 1) & 1, 1 - (corner >> 1), 0);
        found = vec4(found.yzw, tap(texels, size, is_cube, format, state, compares, reference, 0, cell)[component]);
    }
    return found;
}

// The loops stay rolled until a variant knows the sampler, which keeps the general kernel small.
fn sample(
    texels: Texels, size: vec3u, axes: u32, is_cube: bool, format: u32,
    state: u32, compares: bool, reference: f32, coords: vec3f, layer: u32, offset: vec3i, levels: u32, lod: f32,
) -> vec4f {
    let place = place_of(size, is_cube, coords, layer);
    let is_linear = (state & select(LINEAR_MAG, LINEAR_MIN, lod > 0)) != 0;
    var finest = 0u;
    var blend = 0f;
    if lod > 0 && levels > 1 {
        let clamped = min(lod, f32(levels - 1));
        let blends = (state & LINEAR_MIPMAP) != 0;
        finest = u32(select(ceil(clamped - 0.5), clamped, blends));
        blend = select(0, clamped - f32(finest), blends);
    }
    var total = vec4f();
    var least = vec4f(LARGEST);
    var most = vec4f(-LARGEST);
    for (var coarser = 0u; coarser < select(1u, 2u, blend > 0); coarser++) {
        let own = level_size(size, axes, finest + coarser);
        let start = level_start(size, axes, finest + coarser);
        let footprint = footprint_of(own, axes, place, offset, is_linear);
        for (var corner = 0u; corner < select(1u, 1u << axes, is_linear); corner++) {
            let side = (vec3(corner) >> XYZ) & vec3u(1);
            let cell = footprint.cell + vec3i(side);
            let texel = bitcast<vec4f>(tap(texels, own, is_cube, format, state, compares, reference, start, cell));
            let parts = select(1 - footprint.fraction, footprint.fraction, side == vec3u(1));
            let weight = parts.x * parts.y * parts.z * select(1 - blend, blend, coarser == 1);
            if weight > 0 {
                total += weight * texel;
                least = min(least, texel);
                most = max(most, texel);
            }
        }
    }
    // Rounding must not leave the range of the texels, so that equal ones give exactly their value. NaN stays NaN.
    return select(select(total, least, total <= least), most, total > most);
}

fn level_for(size: vec3u, is_cube: bool, coords: vec3f, ddx: vec3f, ddy: vec3f) -> f32 {
    var across = ddx;
    var down = ddy;
    if is_cube {
        let basis = basis_of(face_of(coords));
        across = on_face(coords * basis, ddx * basis);
        down = on_face(coords * basis, ddy * basis);
    }
    across *= vec3f(size);
    down *= vec3f(size);
    return 0.5 * log2(max(max(dot(across, across), dot(down, down)), 1));
}

// The derivative of the coordinates on a face, given a direction and its derivative in that face's basis.
fn on_face(local: vec3f, change: vec3f) -> vec3f {
    return vec3(0.5 * (change.xy * local.z - local.xy * change.z) / (local.z * local.z), 0);
}
