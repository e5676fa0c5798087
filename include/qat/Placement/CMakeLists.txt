qat_tablegen(RoleInterface.td RoleInterface.h.inc -gen-op-interface-decls)
qat_tablegen(RoleInterface.td RoleInterface.cpp.inc -gen-op-interface-defs)
