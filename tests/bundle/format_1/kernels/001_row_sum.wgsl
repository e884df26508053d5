@group(0) @binding(0) var<storage, read> state0_0: array<f32>;  // f32[1,72,2]
@group(0) @binding(1) var<storage, read> state0_1: array<f32>;  // f32[1,72,2]
fn get_state0(at: u32) -> f32 {
  switch (at / 128u) {
    case 0u: { return state0_0[at % 128u]; }
    default: { return state0_1[at % 128u]; }
  }
}
@group(0) @binding(2) var<storage, read_write> y0: array<f32>;  // f32[1,2,1]

fn term0(row: u32, column: u32) -> vec4f {
  let v0 = get_state0(column * 8u + row);
  let v1 = get_state0(column * 8u + row + 2u);
  let v2 = get_state0(column * 8u + row + 4u);
  let v3 = get_state0(column * 8u + row + 6u);
  return vec4f(v0, v1, v2, v3);
}

fn row_epilogue(row: u32, result0: f32) {
  y0[row] = result0;
}

@compute @workgroup_size(32)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let workgroup = id.x;
  let item = workgroup * 32u + thread;
  let row = min(item, 1u);
  var part0 = vec4f(0f);
  for (var done = 0u; done < 18u + id.z; done += 1u) {
    part0 = part0 + term0(row, done);
  }
  let result0 = part0.x + part0.y + part0.z + part0.w;
  if (item < 2u) {
    row_epilogue(row, result0);
  }
}
