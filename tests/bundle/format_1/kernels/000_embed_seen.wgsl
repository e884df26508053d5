@group(0) @binding(0) var<storage, read> w0: array<f32>;  // f32[8,2]
@group(0) @binding(1) var<storage, read> x0: array<i32>;  // i32[1,2]
@group(0) @binding(2) var<storage, read_write> state0_0: array<f32>;  // f32[1,72,2]
@group(0) @binding(3) var<storage, read_write> state0_1: array<f32>;  // f32[1,72,2]
fn get_state0(at: u32) -> f32 {
  switch (at / 128u) {
    case 0u: { return state0_0[at % 128u]; }
    default: { return state0_1[at % 128u]; }
  }
}
fn set_state0(at: u32, value: f32) {
  switch (at / 128u) {
    case 0u: { state0_0[at % 128u] = value; }
    default: { state0_1[at % 128u] = value; }
  }
}
@group(0) @binding(4) var<uniform> position: i32;

fn store(element: u32) {
  let v0 = x0[0u];
  let v1 = u32(clamp(v0, 0, 7));
  let v2 = x0[1u];
  let v3 = u32(clamp(v2, 0, 7));
  let v4 = w0[v1 * 2u];
  let v5 = w0[v1 * 2u + 1u];
  let v6 = w0[v3 * 2u];
  let v7 = w0[v3 * 2u + 1u];
  let v8 = vec4f(v4, v5, v6, v7);
  let v9 = u32(clamp(position, 0, 70));
  set_state0(v9 * 2u, v8.x);
  set_state0(v9 * 2u + 1u, v8.y);
  set_state0(v9 * 2u + 2u, v8.z);
  set_state0(v9 * 2u + 3u, v8.w);
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let workgroup = id.x;
  let element = workgroup * 128u + thread;
  if (element < 1u) {
    store(element);
  }
}
