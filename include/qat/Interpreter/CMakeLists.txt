qat_tablegen(Evaluation.td Evaluation.h.inc -gen-op-interface-decls)
qat_tablegen(Evaluation.td Evaluation.cpp.inc -gen-op-interface-defs)
