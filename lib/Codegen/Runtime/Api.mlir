// The C API, apart from the pool. qat-emit-c-api gives each `api.` function the
// model's prefix, and adds the functions and constants that differ by model.
// This code is compiled for the baseline CPU, so that it can refuse to go on.

func.func private @qat.is_null(%pointer: !llvm.ptr) -> i1 {
  %null = llvm.mlir.zero : !llvm.ptr
  %is_null = llvm.icmp "eq" %pointer, %null : !llvm.ptr
  return %is_null : i1
}

// The size of a block that holds one thread's scratch, and then an arena.
func.func private @qat.block_bytes(%arena_bytes: i64) -> i64 {
  %slack = arith.constant 64 : i64
  %scratch = call @qat.scratch_bytes() : () -> i64
  %before = arith.addi %scratch, %slack : i64
  %bytes = arith.addi %before, %arena_bytes : i64
  return %bytes : i64
}

// Where the arena starts in such a block.
func.func private @qat.find_arena(%block: !llvm.ptr) -> !llvm.ptr {
  %c0 = arith.constant 0 : i64
  %c63 = arith.constant 63 : i64
  %address = llvm.ptrtoint %block : !llvm.ptr to i64
  %negated = arith.subi %c0, %address : i64
  %gap = arith.andi %negated, %c63 : i64
  %scratch = call @qat.scratch_bytes() : () -> i64
  %offset = arith.addi %gap, %scratch : i64
  %arena = llvm.getelementptr %block[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  return %arena : !llvm.ptr
}

// Runs the model with denormals flushed.
func.func private @qat.take_part(%team: !llvm.ptr, %thread: i64, %threads: i64,
    %dims: !llvm.ptr, %inputs: !llvm.ptr, %outputs: !llvm.ptr,
    %arena: !llvm.ptr, %own_arena: !llvm.ptr) -> i32 {
  %saved = call @qat.flush_denormals() : () -> i64
  %status = call @qat.enter(%team, %thread, %threads, %dims, %arena, %own_arena, %inputs, %outputs)
      : (!llvm.ptr, i64, i64, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  call @qat.restore_denormals(%saved) : (i64) -> ()
  return %status : i32
}

func.func @api.workspace_size(%dims: !llvm.ptr) -> index {
  %c0 = arith.constant 0 : i64
  %valid, %bytes, %shared = call @qat.measure(%dims) : (!llvm.ptr) -> (i1, i64, i1)
  %padded = call @qat.block_bytes(%bytes) : (i64) -> i64
  %bits = arith.select %valid, %padded, %c0 : i64
  %size = arith.index_cast %bits : i64 to index
  return %size : index
}

func.func private @qat.run(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %workspace: !llvm.ptr) -> i32 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %true = arith.constant true
  %false = arith.constant false
  %ok = arith.constant 0 : i32
  %wrong_cpu = arith.constant 1 : i32
  %bad_dims = arith.constant 2 : i32
  %no_workspace = arith.constant 3 : i32
  %fits = call @qat.cpu_fits() : () -> i1
  %valid, %bytes, %shared = call @qat.measure(%dims) : (!llvm.ptr) -> (i1, i64, i1)
  %missing = call @qat.is_null(%workspace) : (!llvm.ptr) -> i1
  %with_dims = arith.select %missing, %no_workspace, %ok : i32
  %with_cpu = arith.select %valid, %with_dims, %bad_dims : i32
  %refusal = arith.select %fits, %with_cpu, %wrong_cpu : i32
  %can_run = arith.cmpi eq, %refusal, %ok : i32

  %status = scf.if %can_run -> i32 {
    %arena = func.call @qat.find_arena(%workspace) : (!llvm.ptr) -> !llvm.ptr
    %absent = func.call @qat.is_null(%team) : (!llvm.ptr) -> i1
    %present = arith.xori %absent, %true : i1
    %wanted = arith.andi %present, %shared : i1
    %claimed = scf.if %wanted -> i1 {
      %taken = func.call @qat.claim(%team) : (!llvm.ptr) -> i1
      scf.yield %taken : i1
    } else {
      scf.yield %false : i1
    }
    %result = scf.if %claimed -> i32 {
      %together = func.call @qat.lead(%team, %dims, %inputs, %outputs, %arena)
          : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
      scf.yield %together : i32
    } else {
      %alone = func.call @qat.take_part(%team, %c0, %c1, %dims, %inputs, %outputs, %arena, %arena)
          : (!llvm.ptr, i64, i64, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
      scf.yield %alone : i32
    }
    scf.yield %result : i32
  } else {
    scf.yield %refusal : i32
  }
  return %status : i32
}

// With no `shapes`, no output may have a size that depends on data.
func.func private @qat.run_checked(%team: !llvm.ptr, %dims: !llvm.ptr,
    %inputs: !llvm.ptr, %outputs: !llvm.ptr, %shapes: !llvm.ptr,
    %workspace: !llvm.ptr, %state: !llvm.ptr) -> i32 {
  %ok = arith.constant 0 : i32
  %unsized = call @qat.is_null(%shapes) : (!llvm.ptr) -> i1
  %if_unsized = call @qat.unsized_status() : () -> i32
  %refusal = arith.select %unsized, %if_unsized, %ok : i32
  %can_run = arith.cmpi eq, %refusal, %ok : i32
  %status = scf.if %can_run -> i32 {
    %result = func.call @qat.run_on(%team, %dims, %inputs, %outputs, %workspace, %state)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
    scf.yield %result : i32
  } else {
    scf.yield %refusal : i32
  }
  %has_failed = arith.cmpi ne, %status, %ok : i32
  %is_silent = arith.ori %has_failed, %unsized : i1
  scf.if %is_silent {
  } else {
    %arena = func.call @qat.find_arena(%workspace) : (!llvm.ptr) -> !llvm.ptr
    func.call @qat.write_shapes(%dims, %arena, %shapes) : (!llvm.ptr, !llvm.ptr, !llvm.ptr) -> ()
  }
  return %status : i32
}

func.func @api.run(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %workspace: !llvm.ptr) -> i32 {
  %null = llvm.mlir.zero : !llvm.ptr
  %status = call @qat.run_checked(%team, %dims, %inputs, %outputs, %null, %workspace, %null)
      : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  return %status : i32
}

func.func @api.run_sized(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %shapes: !llvm.ptr, %workspace: !llvm.ptr) -> i32 {
  %null = llvm.mlir.zero : !llvm.ptr
  %status = call @qat.run_checked(%team, %dims, %inputs, %outputs, %shapes, %workspace, %null)
      : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  return %status : i32
}

func.func @api.run_state(%team: !llvm.ptr, %dims: !llvm.ptr, %inputs: !llvm.ptr,
    %outputs: !llvm.ptr, %shapes: !llvm.ptr, %workspace: !llvm.ptr,
    %state: !llvm.ptr) -> i32 {
  %status = call @qat.run_checked(%team, %dims, %inputs, %outputs, %shapes, %workspace, %state)
      : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  return %status : i32
}
